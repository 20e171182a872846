"""Probes a chat template, and fills in what it lacks for tools."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from os.path import commonprefix
from typing import Any

from jinja2 import TemplateError

from unteach.core.chat import Message, ToolCall, ToolSpec, openai_messages
from unteach.core.errors import BadInputError, brief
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
class Template:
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
            raise BadInputError(f"the model's chat template refuses this conversation: {brief(error)}") from None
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


def tool_template(tokenizer: Any) -> tuple[Template, Syntax]:
    """The model's own template where it handles tools; otherwise that template behind a prelude that does."""
    source = tokenizer.chat_template or _FOR_BASE_MODELS
    if isinstance(source, dict):
        source = source.get("tool_use") or source["default"]
    template = Template(tokenizer, source)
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


def _with_prelude(template: Template, *, list_tools: bool) -> Template:
    switches = {
        "unteach_lists_tools": list_tools,
        "unteach_has_system_role": template.shows(_SYSTEM.content, [_SYSTEM, _USER]),
    }
    header = "".join(f"{{%- set {name} = {str(value).lower()} -%}}\n" for name, value in switches.items())
    prelude = files(__package__).joinpath("tool_prelude.jinja").read_text(encoding="utf-8")
    return Template(template.tokenizer, header + prelude + template.source)


def _unknown_syntax() -> BadInputError:
    # Swapping in another syntax would test a model that the user never runs.
    return BadInputError(
        "its chat template writes tool calls in a syntax that Unteach cannot read (it reads the Qwen, Hermes, "
        "Llama 3 and Mistral styles). Such a model can still be audited behind a server, with --url"
    )
