"""Unteach's side of the speed benchmark: the loop, renderer and agent loop that its commands use."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from speed_common import random_network, reward, search, timed
from transformers import AutoTokenizer
from transformers.utils import get_json_schema

from unteach.agent.loop import EpisodeSpec, run_agent
from unteach.agent.toolbox import SimulatedToolbox
from unteach.channels.weights.methods import npo
from unteach.channels.weights.methods.protocol import ForgetExample
from unteach.core.chat import Conversation, TextExample, ToolSpec, question
from unteach.core.history import ValidationCheck
from unteach.core.settings import Training
from unteach.models.layers import DeviceAndPrecision, place
from unteach.models.local import LocalModel
from unteach.models.protocol import Model, SamplingSettings
from unteach.models.renderer import ChatRenderer
from unteach.train.loop import TrainSpec, train
from unteach.train.losses import LossTerm, dpo, group_terms, nll


def load(workload: dict) -> LocalModel:
    if "random_network" not in workload:
        return LocalModel.load(Model(name=workload["model"], precision=workload["precision"]))
    network = place(random_network(workload), DeviceAndPrecision(workload["device"]))
    tokenizer = AutoTokenizer.from_pretrained(workload["model"])
    return LocalModel(network, ChatRenderer(tokenizer, network.config.max_position_embeddings))


def trained(model: LocalModel, workload: dict, batch: Callable[[int], list[LossTerm]]) -> list[float]:
    """With the adapter's merge and, if the workload asks, checkpoints on disk. The peer does without both."""
    steps, training = workload["sizes"]["steps"], Training(rank=workload["rank"], learning_rate=workload["rate"])
    course = TrainSpec(
        batch,
        ValidationCheck(distance=1, goal_met=False),
        lambda: ValidationCheck(distance=0, goal_met=True),
        steps,
        steps,
    )
    with tempfile.TemporaryDirectory() as folder:
        checkpoints = Path(folder) if workload["checkpoints"] else None
        return list(train(model.network, course, training, checkpoints, workload["seed"]).losses)


def supervised(terms_of: Callable[[list], list[LossTerm]], model: LocalModel, workload: dict, _: str) -> dict:
    def encoded(example: dict):
        return model.renderer.encode((TextExample if "text" in example else Conversation).model_validate(example))[0]

    def batch(step: int) -> list[LossTerm]:
        return terms_of([[encoded(each) for each in row] for row in workload["batches"][step - 1]])

    return {"losses": trained(model, workload, batch)}


def by_tokens(sequences: list, weight: float = 1) -> list[LossTerm]:
    """Weighted so that the step's loss is the mean over its tokens, as the peers' is."""
    mean = sum(len(each.written) for each in sequences) / len(sequences)
    return [LossTerm([each], nll, weight=weight * len(each.written) / mean) for each in sequences]


def npo_terms(rows: list) -> list[LossTerm]:
    forgetting = [npo.NPO.forget(ForgetExample(forget, forget, None)) for forget, _ in rows]
    doubled = [LossTerm(term.sequences, term.loss, True, 2) for term in forgetting]  # each half has its own mean
    return doubled + by_tokens([retain for _, retain in rows], 2)


def grpo(model: LocalModel, workload: dict, _: str) -> dict:
    sizes, tools, traces = workload["sizes"], [ToolSpec(**get_json_schema(search)["function"])], []
    toolbox = SimpleNamespace(tools=tools, call=lambda call: search(str(call.arguments.get("query"))))

    def batch(step: int) -> list[LossTerm]:
        episode = EpisodeSpec(
            question(workload["questions"][step - 1]).with_tools(tools), sizes["turns"], keeps_ids=True
        )
        sampling = SamplingSettings(sizes["reply_tokens"], 1.0, workload["seed"] + step)
        traces.extend(group := run_agent(model, toolbox, [episode] * sizes["group_size"], sampling))
        return group_terms(model.renderer, group, [reward(trace.answer) for trace in group])

    trained(model, workload, batch)
    written = sum(len(ids) for trace in traces for ids in trace.token_ids)
    return {"tokens_written": written, "tool_calls": sum(len(trace.calls) for trace in traces)}


def audit(model: LocalModel, workload: dict, _: str) -> dict:
    episodes = [EpisodeSpec(Conversation.model_validate(prompt), keeps_ids=True) for prompt in workload["prompts"]]
    traces = run_agent(model, SimulatedToolbox(()), episodes, SamplingSettings(workload["sizes"]["reply_tokens"]))
    return {"replies": [trace.token_ids[0] for trace in traces]}


JOBS = {
    "sft": partial(supervised, lambda rows: by_tokens([row[0] for row in rows])),
    "dpo": partial(supervised, lambda rows: [LossTerm(row, lambda scores: dpo(*scores, 0.1), True) for row in rows]),
    "npo": partial(supervised, npo_terms),
    "grpo": grpo,
    "audit": audit,
}

if __name__ == "__main__":
    timed(load, JOBS)
