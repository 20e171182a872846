"""The one renderer: conversations to token ids and loss masks, and sampled ids back to messages."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from os.path import commonprefix
from typing import Any

from jinja2 import TemplateError

from unteach.core.chat import Conversation, Example, Message, TextExample, ToolCall, ToolSpec, openai_messages
from unteach.core.errors import BadInputError, error_summary
from unteach.models.syntax import SYNTAXES, Syntax, parse

_FOR_BASE_MODELS = (
    "{{ bos_token or '' }}{% for message in messages %}{{ message['role'] | capitalize }}:{{ '\\n' }}"
    "{{ message['content'] }}{{ eos_token if message['role'] == 'assistant' }}{{ '\\n' }}{% endfor %}"
    "{{ 'Assistant:\\n' if add_generation_prompt }}"
)
_TOOL = ToolSpec(
    name="probe_tool",
    description="Probe description.",
    parameters={"type": "object", "properties": {"probe_key": {"type": "string", "description": "A key."}}},
)
_CALL = ToolCall(name=_TOOL.name, arguments={"probe_key": "probe value"})
_SYSTEM = Message(role="system", content="Probe instructions.")
_USER = Message(role="user", content="Probe question?")
_CALLING = Message(role="assistant", calls=(_CALL,))
_ANSWER = Message(role="assistant", content="\u2042Probe answer\u2042")


@dataclass(frozen=True)
class ChatTemplate:
    """A chat template, and the tokenizer that applies it."""

    tokenizer: Any
    source: str

    def render(self, messages: Sequence[Message], tools: Sequence[ToolSpec] | None, *, ask: bool = False) -> str:
        try:
            text: str = self.tokenizer.apply_chat_template(
                openai_messages(messages, for_template=True),
                tools=[tool.as_openai() for tool in tools] if tools else None,
                chat_template=self.source,
                add_generation_prompt=ask,
                tokenize=False,
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise BadInputError(
                f"the model's chat template refuses this conversation: {error_summary(error)}"
            ) from None
        return text

    def turn(self, earlier: Sequence[Message], reply: Message, tools: Sequence[ToolSpec] | None) -> tuple[str, str]:
        """The prompt exactly as the model meets it at run time, and the text that it should write after it."""
        prompt = self.render(earlier, tools, ask=True)
        whole = self.render([*earlier, reply], tools)
        if whole.startswith(prompt):
            return prompt, whole[len(prompt) :]
        # This template rewrites earlier turns once a reply follows them. The reply starts where another would differ.
        written = whole[len(commonprefix([whole, self.render([*earlier, _ANSWER], tools)])) :]  # noqa: RUF071
        left_thinking = prompt.rstrip().endswith("<think>") and "</think>" not in written
        return prompt, "</think>" + written if left_thinking else written

    def closing(self) -> str:
        """What the template writes after an answer."""
        return self.render([_USER, _ANSWER], None).rpartition(_ANSWER.content)[2]

    def shows(self, text: str, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> bool:
        try:
            return text in self.render(messages, tools)
        except BadInputError:
            return False


def tool_template(tokenizer: Any) -> tuple[ChatTemplate, Syntax]:
    """The model's own template where it handles tools; otherwise that template behind a prelude that does."""
    source = tokenizer.chat_template or _FOR_BASE_MODELS
    if isinstance(source, dict):
        source = source.get("tool_use") or source["default"]
    template = ChatTemplate(tokenizer, source)
    lists_tools = template.shows(_TOOL.description, [_USER], [_TOOL])
    if not lists_tools or not template.shows("probe value", [_USER, _CALLING], [_TOOL]):
        if lists_tools and not template.shows("<tool_call>", [_USER], [_TOOL]):
            raise _unknown_syntax()
        template = _with_prelude(template, list_tools=not lists_tools)
    _, written = template.turn([_USER], _CALLING, [_TOOL])
    for syntax in SYNTAXES:
        if parse(written.rpartition("</think>")[2], syntax, [_TOOL]).calls == (_CALL,):
            return template, syntax
    raise _unknown_syntax()


def _with_prelude(template: ChatTemplate, *, list_tools: bool) -> ChatTemplate:
    switches = {
        "unteach_lists_tools": list_tools,
        "unteach_has_system_role": template.shows(_SYSTEM.content, [_SYSTEM, _USER]),
    }
    header = "".join(f"{{%- set {name} = {str(value).lower()} -%}}\n" for name, value in switches.items())
    prelude = files(__package__).joinpath("tool_prelude.jinja").read_text(encoding="utf-8")
    return ChatTemplate(template.tokenizer, header + prelude + template.source)


def _unknown_syntax() -> BadInputError:
    # Swapping in another syntax would test a model that the user never runs.
    return BadInputError(
        "its chat template writes tool calls in a syntax that Unteach cannot read (it reads the Qwen, Hermes, "
        "Llama 3 and Mistral styles). Such a model can still be audited behind a server, with --url"
    )


@dataclass(frozen=True)
class EncodedSequence:
    """Token ids, and the positions of those that the model wrote. Only these carry loss."""

    ids: tuple[int, ...]
    written: tuple[int, ...]

    @classmethod
    def continuing(cls, prompt: tuple[int, ...], written: tuple[int, ...]) -> "EncodedSequence":
        return cls(prompt + written, tuple(range(len(prompt), len(prompt) + len(written))))

    def head(self, count: int) -> "EncodedSequence":
        """Cut after the first `count` written tokens."""
        written = self.written[:count]
        return EncodedSequence(self.ids[: written[-1] + 1], written)


class ChatRenderer:
    """Encodes conversations for one model, and parses that model's replies."""

    def __init__(self, tokenizer: Any, context: int, stop_ids: Iterable[int] = ()) -> None:
        self.tokenizer = tokenizer
        self.context = context
        self.template, self._syntax = tool_template(tokenizer)
        known = {*stop_ids, tokenizer.eos_token_id} - {None}
        closing = self._ids(self.template.closing())
        # A base model's settings may not list the token that ends a turn in its template.
        marks = known | {token for token in tokenizer.added_tokens_decoder if self.text([token]).strip()}
        ends = [token for token in closing if token in marks]
        if not ends and not known:
            raise BadInputError("its tokenizer has no token that ends a reply")
        self._end_of_turn = ends[0] if ends else tokenizer.eos_token_id or min(known)
        self.stop_ids = frozenset({*known, self._end_of_turn})

    def prompt(self, conversation: Conversation, opening: str = "") -> tuple[int, ...]:
        return self._ids(self.template.render(conversation.messages, conversation.tools, ask=True) + opening)

    def encode(self, example: Example) -> list[EncodedSequence]:
        """Every assistant turn, each behind the very prompt that it would meet at run time.

        That is one sequence, unless the template rewrites earlier turns.
        """
        if isinstance(example, TextExample):
            return [self._encode_passage(example)]
        sequences: list[EncodedSequence] = []
        for index, message in enumerate(example.messages):
            if message.role == "assistant" and message.learn:
                turn = self.encode_last(example.with_messages(example.messages[: index + 1]))
                if sequences and turn.ids[: len(sequences[-1].ids)] == sequences[-1].ids:
                    turn = EncodedSequence(turn.ids, sequences.pop().written + turn.written)
                sequences.append(turn)
        return sequences

    def encode_last(self, conversation: Conversation) -> EncodedSequence:
        """The conversation with loss on its last turn only, up to and including the stop token."""
        *earlier, reply = conversation.messages
        where = conversation.source or "an example"
        try:
            prompt_text, reply_text = self.template.turn(earlier, reply, conversation.tools)
        except BadInputError as error:
            raise BadInputError(f"{where}: {error}") from None
        prompt, joined = self._ids(prompt_text), self._ids(prompt_text + reply_text)
        # Encoded alone, a reply can gain a leading space; encoded jointly, it can merge with the prompt's last token.
        written = joined[len(prompt) :] if joined[: len(prompt)] == prompt else self._ids(reply_text)
        return self._fitting(EncodedSequence.continuing(prompt, self._closed(written)), where)

    def encode_reply(self, prompt: Conversation, reply: Message | str) -> EncodedSequence:
        """The prompt and a reply to it, with loss on the reply."""
        message = Message(role="assistant", content=reply) if isinstance(reply, str) else reply
        return self.encode_last(prompt.followed_by(message))

    def _encode_passage(self, passage: TextExample) -> EncodedSequence:
        """Plain text, outside the template, with loss on all of it."""
        start = self.tokenizer.bos_token_id
        ids = (self._end_of_turn if start is None else start, *self._ids(passage.text))
        return self._fitting(EncodedSequence(ids, tuple(range(1, len(ids)))), passage.source)

    def parse(self, ids: Sequence[int], prompt: Sequence[int], tools: Sequence[ToolSpec], opening: str = "") -> Message:
        text = opening + self.text(ids[:-1] if ids and ids[-1] in self.stop_ids else ids)
        if self.text(prompt[-6:]).rstrip().endswith("<think>"):
            text = "<think>" + text
        return parse(text, self._syntax, tools)

    def text(self, ids: Sequence[int]) -> str:
        # Special tokens stay, because several families mark calls with them.
        text: str = self.tokenizer.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False)
        return text

    def _fitting(self, sequence: EncodedSequence, where: str) -> EncodedSequence:
        if len(sequence.ids) > self.context:
            raise BadInputError(
                f"{where}: this example is {len(sequence.ids):,} tokens long, tools and instructions included, and the "
                f"model's context is {self.context:,}. Shorten or remove it; examples are never cut."
            )
        return sequence

    def _closed(self, written: tuple[int, ...]) -> tuple[int, ...]:
        """Drops what follows the stop token, and adds that token where the template left it out."""
        # The reply's own text may spell a stop token, so look from its end.
        stops = [index for index, token in enumerate(written) if token in self.stop_ids]
        while len(stops) > 1 and not self.text(written[stops[-2] + 1 : stops[-1]]).strip():
            stops.pop()
        return written[: stops[-1] + 1] if stops else (*written, self._end_of_turn)

    def _ids(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])
