"""The prompts channel for a subject or a tool, where the model is served and so cannot be trained."""

from collections.abc import Callable, Sequence
from pathlib import Path

from unteach.agent.description import Agent
from unteach.agent.sources import open_agents_model
from unteach.auditing.prompt_trial import EvalEnv, PromptTrial
from unteach.channels.prompts.channel import PromptRequest, PromptsChannel, Trial, conversion_input
from unteach.channels.protocol import Channel
from unteach.core.target import Subject, Tool
from unteach.core.work import WorkFolder
from unteach.ledger.requests import requests_in_force
from unteach.models.opening import CachedModel
from unteach.models.protocol import ChatModel, Model
from unteach.pipeline.models import check_helpers, model_of
from unteach.pipeline.options import AuditOptions, ForgetOptions
from unteach.policy.prompts import compose

_ANY_AGENT = "You are a helpful assistant."


def kept_prompts(agent: Agent) -> str:
    """The prompts that the agent's guards add to its instructions."""
    homes = agent.guard.home if agent.guard else ()
    return compose([request for home in homes for request in requests_in_force(home)]).text


def prompt_writer(agent: Agent, changes: ForgetOptions) -> Model | None:
    """The conversion model, if this run is to search for a prompt."""
    is_chosen = "prompts" in changes.channels or not changes.channels
    if not (is_chosen and agent.converter and agent.model and agent.model.url):
        return None
    check_helpers(agent.converter)
    return agent.converter


def with_prompt_search(
    channels: Sequence[Channel],
    requests: Callable[[], Sequence[PromptRequest]],
    writer: Model,
    options: AuditOptions,
    changes: ForgetOptions,
) -> list[Channel]:
    """Makes the prompts channel search for a prompt after it has cleaned the instructions."""
    settings = writer, changes.candidates, options.seed, options.home
    return [PromptsChannel(each, requests, *settings) if each.name == "prompts" else each for each in channels]


def prompt_request(
    target: Subject | Tool,
    home: Path,
    to_forget: str,
    fallback: str,
    env: Callable[[Agent, ChatModel], EvalEnv],
    controls: int,
) -> PromptRequest:
    """`to_forget` is sent to the conversion model, and `fallback` is tried if none of that model's prompts works."""
    request_id = next(request.id for request in requests_in_force(home) if request.target == target)

    def trial(agent: Agent, work: WorkFolder) -> Trial:
        model = CachedModel(model_of(agent), work, open_agents_model)
        return PromptTrial(env(agent, model), requests_in_force(home), request_id, target.names, controls)

    return PromptRequest(request_id, conversion_input(_ANY_AGENT, to_forget), fallback, trial)
