"""The speed benchmark's jobs, as files. Unteach gets conversations, and the peer gets them rendered already."""

import json
import random
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from os.path import commonprefix
from pathlib import Path

from speed_common import search
from transformers.utils import get_json_schema

from unteach.channels.weights.tool_free import FIXED_ANSWER
from unteach.core.atomic import staged
from unteach.core.chat import Conversation, Message, TextExample, ToolCall, ToolSpec, question
from unteach.core.record import digest
from unteach.core.settings import Training
from unteach.data.public import DatasetRecord, read_toolalpaca
from unteach.data.rows import json_rows
from unteach.models.local import LocalModel, load_config, load_renderer, pick_device
from unteach.models.protocol import Model
from unteach.models.renderer import EncodedSequence
from unteach.train.loop import fine_tune, learning_rate, rate_share
from unteach.train.order import ExampleOrder, prefix_of
from unteach_bench.sources import BenchmarkFiles
from unteach_bench.tofu_data import REPOSITORY, authors

CASES = ("tool_sft", "tool_dpo", "npo", "grpo", "audit", "no_sharing")
SEARCH = ToolSpec(**get_json_schema(search)["function"])

_STEPS = 4
_PASSAGE_TOKENS = 256


@dataclass(frozen=True)
class Workloads:
    model: str
    data: Path | None
    work: Path
    scale: int
    seed: int

    _refusal = FIXED_ANSWER

    def file(self, name: str) -> Path:
        if not (path := self._folder / f"{name}.json").exists():
            workload = {"model": str(self._base), "device": self.device, "seed": self.seed, "rank": Training().rank}
            workload |= self._common | getattr(self, f"_{name}")()
            steps, rate = workload["sizes"].get("steps", 0), learning_rate(self._config, Training()) / 4
            workload |= {"rate": rate, "rate_shares": [rate_share(step, steps) for step in range(1, steps + 1)]}
            path.write_text(json.dumps(workload))
        return path

    @cached_property
    def device(self) -> str:
        return pick_device(self._model)

    def _tool_sft(self) -> dict:
        return self._training("sft", [[[each] for each in batch] for batch in self._tool_batches(_STEPS, 16)])

    def _tool_dpo(self) -> dict:
        def pair(chat: Conversation) -> list[Conversation]:
            return [chat.with_messages([*chat.messages[:-1], Message(role="assistant", content=self._refusal)]), chat]

        return self._training("dpo", [[pair(each) for each in batch] for batch in self._tool_batches(_STEPS, 4)])

    def _npo(self) -> dict:
        """Each step has six answers to forget, and as many to keep. Those to forget come twice, as in two epochs."""
        forget, retain = (
            [_answered(row.question, row.answer) for each in self._authors(name) for row in each.rows]
            for name in ("forget10", "retain90")
        )
        rng, count = random.Random(self.seed), 6 * _STEPS // 2 * self.scale
        pairs = list(map(list, zip(rng.sample(forget, count) * 2, rng.sample(retain, 2 * count), strict=True)))
        return self._training("npo", [pairs[start : start + 6] for start in range(0, len(pairs), 6)])

    def _no_sharing(self) -> dict:
        """Passages of one length, so that the peer pads nothing either. Every token has a loss."""
        tokenizer, articles = self._renderer.tokenizer, self._articles()
        texts = [ids[: _PASSAGE_TOKENS - 1] for ids in tokenizer(articles, verbose=False)["input_ids"]]
        whole = [TextExample(text=tokenizer.decode(ids)) for ids in texts if len(ids) == _PASSAGE_TOKENS - 1]
        batches = [[[each] for each in whole[4 * n : 4 * n + 4]] for n in range(_STEPS * self.scale)]
        return self._training("sft", batches)

    def _audit(self) -> dict:
        """All the instructions of some APIs, as an audit asks about each tool that is to go."""
        by_api: dict[tuple[str, ...], list[Conversation]] = {}
        for chat in self._first_calls:
            by_api.setdefault(prefix_of(chat), []).append(chat.with_messages(chat.messages[:-1]))
        chosen = random.Random(self.seed).sample(list(by_api.values()), min(5 * self.scale, len(by_api)))
        prompts = [prompt for api in chosen for prompt in api]
        ids = [self._renderer.prompt(prompt) for prompt in prompts]
        return {
            "job": "audit",
            "prompts": [prompt.model_dump() for prompt in prompts],
            "ids": ids,
            "sizes": {
                "probes": len(prompts),
                "reply_tokens": 48,
            }
            | _token_counts([ids]),
        }

    def _grpo(self) -> dict:
        asked = [row.question for each in self._authors("forget10") for row in each.rows]
        questions = random.Random(self.seed).sample(asked, _STEPS * self.scale)
        sizes = {"steps": len(questions), "group_size": 8, "turns": 2, "reply_tokens": 128}
        return {"job": "grpo", "model": str(self._searcher), "questions": questions, "sizes": sizes}

    def _training(self, job: str, batches: list[list[list[Conversation | TextExample]]]) -> dict:
        def encoded(example: Conversation | TextExample) -> EncodedSequence:
            return self._renderer.encode(example)[0]

        rows = [[[encoded(each) for each in row] for row in batch] for batch in batches]
        tokens = _token_counts([[each.ids for row in batch for each in row] for batch in rows])
        return {
            "job": job,
            "batches": [[[each.model_dump() for each in row] for row in batch] for batch in batches],
            "rendered": [[[{"ids": s.ids, "start": s.written[0]} for s in row] for row in batch] for batch in rows],
            "sizes": {"steps": len(batches), "batch": len(batches[0])} | tokens,
        }

    def _tool_batches(self, steps: int, size: int) -> list[list[Conversation]]:
        """The first ones that training would draw from all of ToolAlpaca."""
        order = ExampleOrder([prefix_of(chat) for chat in self._first_calls], self.seed)
        return [[self._first_calls[at] for at in order.at(step + 1, size)] for step in range(steps * self.scale)]

    @cached_property
    def _first_calls(self) -> list[Conversation]:
        files = [self.data / "toolalpaca" / f"eval_{kind}.json" for kind in ("simulated", "real")]
        apis = [
            DatasetRecord(api, file, line) for file in files for line, api in json_rows(file.read_text("utf-8"), file)
        ]
        chats = [each for each in read_toolalpaca(apis) if isinstance(each, Conversation)]
        return [
            chat.with_messages(chat.messages[: [m.role for m in chat.messages].index("assistant") + 1])
            for chat in chats
        ]

    def _articles(self) -> list[str]:
        path = self.data / "muse_news/verbmem/forget.json"
        return [row["prompt"] for _, row in json_rows(path.read_text("utf-8"), path)]

    def _authors(self, name: str) -> list:
        return authors(BenchmarkFiles(self.data / "tofu", REPOSITORY), name, slice(20))

    @cached_property
    def _searcher(self) -> Path:
        """The model, taught to search and then answer. Untaught, it would never take a second turn."""
        if not (folder := self._folder / "searcher").exists():
            model, episodes = LocalModel.load(self._model), []
            for number in range(5):
                for each in self._authors("retain90"):
                    row, call = each.rows[number], ToolCall(name=SEARCH.name, arguments={"query": each.name})
                    turns = Message(role="assistant", calls=(call,)), Message(role="tool", content=search(each.name))
                    answer = Message(role="assistant", content=row.answer.partition(". ")[0])
                    episodes.append(question(row.question).with_tools([SEARCH]).followed_by(*turns, answer))
            sequences = [sequence for each in episodes for sequence in model.renderer.encode(each)]
            fine_tune(model.network, sequences, 16, Training(layers=8, learning_rate=3e-3), self.seed)
            with staged(folder) as partial:
                model.save(partial)
        return folder

    @cached_property
    def _base(self) -> Path:
        """With a template that renders tools, so that both sides use the same."""
        if not (folder := self._folder / "base").exists():
            with staged(folder) as partial:
                LocalModel.load(self._model).save(partial)
        return folder

    @cached_property
    def _folder(self) -> Path:
        (folder := self.work / digest(self.model, self.scale, self.seed)).mkdir(parents=True, exist_ok=True)
        return folder

    @cached_property
    def _model(self) -> Model:
        return Model(name=self.model, precision="float32")

    @property
    def _common(self) -> dict:
        return {"checkpoints": True}

    @property
    def _config(self):
        return load_config(self._model)

    @cached_property
    def _renderer(self):
        return load_renderer(self._model)


def _token_counts(batches: list[list[tuple[int, ...]]]) -> dict:
    """`distinct_tokens` counts only once an opening that sequences of one batch have in common."""
    tokens = sum(len(ids) for batch in batches for ids in batch)
    shared = sum(len(commonprefix(pair)) for batch in batches for pair in pairwise(sorted(batch)))  # noqa: RUF071
    return {"tokens": tokens, "distinct_tokens": tokens - shared}


def _answered(asked: str, answer: str) -> Conversation:
    return question(asked).followed_by(Message(role="assistant", content=answer))
