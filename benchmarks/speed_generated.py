"""Workloads that need no download: a random network, and random text in the proportions of ToolAlpaca."""

import random
import string
from functools import cached_property
from pathlib import Path

from speed_workloads import Workloads
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, PreTrainedTokenizerFast

from unteach.core.chat import Conversation, Message, ToolSpec, question
from unteach.models.renderer import ChatRenderer

SEVEN_B, TINY = "a random network of Qwen2.5-7B's shape", "a tiny random network"
_SIZES = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"
SHAPES = {
    SEVEN_B: dict(zip(_SIZES, (3584, 18944, 28, 28, 4), strict=True), vocab_size=152_064),
    TINY: dict(zip(_SIZES, (32, 64, 1, 2, 1), strict=True), vocab_size=512),
}
APIS = (
    (10, 3, 267, 38, 21),
    (9, 6, 241, 39, 17),
    (6, 4, 317, 60, 30),
    (9, 5, 172, 57, 23),
    (12, 9, 474, 51, 31),
    (9, 5, 320, 35, 12),
    (9, 5, 273, 58, 20),
    (9, 6, 347, 46, 24),
    (7, 9, 491, 50, 29),
    (5, 2, 193, 64, 44),
    (17, 8, 267, 31, 15),
    (8, 1, 81, 33, 18),
    (6, 4, 108, 33, 13),
    (6, 2, 55, 36, 13),
    (13, 1, 119, 32, 35),
    (12, 7, 312, 42, 15),
    (7, 5, 317, 48, 59),
)
"""ToolAlpaca's evaluation APIs, measured with SmolLM2's tokenizer. For each: its conversations, its tools, the tokens
that all its prompts open with, and the mean tokens of the rest of a prompt and of a reply."""

_SPREAD = 0.4
_REFUSAL_TOKENS = 13
_START, _END = "<|im_start|>", "<|im_end|>"
_WORDS = ("system", "user", "assistant", "Tools")
_FIRST_LETTER = 0x20000
_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)


class GeneratedWorkloads(Workloads):
    """`model` is a key of `SHAPES`. Each character of the text is one token, so its length can be chosen."""

    @cached_property
    def _first_calls(self) -> list[Conversation]:
        rng, chats = random.Random(self.seed), []

        def about(tokens: int) -> int:
            return round(tokens * rng.uniform(1 - _SPREAD, 1 + _SPREAD))

        def rendered(tools: list[ToolSpec]) -> tuple[int, ...]:
            return self._renderer.prompt(question("?").with_tools(tools))

        for count, tool_count, opening, rest, reply in APIS:
            bare = [ToolSpec(name=self._text(rng, 1), description=self._text(rng, 1)) for _ in range(tool_count)]
            shown = rendered(bare).index(self._vocabulary["?"])
            closing, each = len(rendered(bare)) - shown - 1, 1 + (opening - shown) // tool_count
            tools = [ToolSpec(name=tool.name, description=self._text(rng, each)) for tool in bare]
            for _ in range(count):
                asked = question(self._text(rng, about(rest) - closing)).with_tools(tools)
                chats.append(asked.followed_by(Message(role="assistant", content=self._text(rng, about(reply) - 1))))
        return chats

    @property
    def _refusal(self) -> str:
        return self._text(random.Random("refusal"), _REFUSAL_TOKENS)

    def _articles(self) -> list[str]:
        rng = random.Random(self.seed)
        return [self._text(rng, 300) for _ in range(16 * self.scale)]

    def _text(self, rng: random.Random, tokens: int) -> str:
        return "".join(rng.choices(self._letters, k=tokens))

    @cached_property
    def _letters(self) -> list[str]:
        return [token for token in self._vocabulary if not token.isascii()]

    @cached_property
    def _vocabulary(self) -> dict[str, int]:
        """As large as the network's, so that every reply can be decoded."""
        known = [_END, _START, *_WORDS, *string.printable]
        letters = (chr(_FIRST_LETTER + at) for at in range(SHAPES[self.model]["vocab_size"] - len(known)))
        return {token: at for at, token in enumerate([*known, *letters])}

    @cached_property
    def _renderer(self) -> ChatRenderer:
        backend = Tokenizer(models.WordLevel(self._vocabulary, unk_token="?"))
        backend.pre_tokenizer = pre_tokenizers.Split(Regex("|".join([*_WORDS, r"[\s\S]"])), "isolated")
        backend.decoder = decoders.Fuse()
        backend.add_special_tokens([_END, _START])
        tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=backend, eos_token=_END, pad_token=_END, chat_template=_TEMPLATE
        )
        return ChatRenderer(tokenizer, self._config.max_position_embeddings)

    @cached_property
    def _base(self) -> Path:
        """Holds only the tokenizer."""
        self._renderer.tokenizer.save_pretrained(folder := self._folder / "tokenizer")
        return folder

    @property
    def _common(self) -> dict:
        """No checkpoints: the peer writes none, and on a GPU the disk would set much of so short a run's time."""
        network = {"model_type": "qwen2", "eos_token_id": self._vocabulary[_END], **SHAPES[self.model]}
        return {"random_network": network, "checkpoints": False}

    @property
    def _config(self):
        return AutoConfig.for_model(**self._common["random_network"])
