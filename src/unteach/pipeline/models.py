"""What a job needs of the agent's model, and of the folder for a new one."""

from collections.abc import Callable, Iterable
from pathlib import Path

from unteach.agent.description import Agent
from unteach.channels.protocol import Plan
from unteach.core.atomic import require_new_folder
from unteach.core.errors import BadInputError, UnfinishedError, require_train_extra
from unteach.core.paths import expanded
from unteach.models.protocol import Model, describe, folder_of


def model_of(agent: Agent) -> Model:
    if agent.model is None:
        raise BadInputError("The agent has no model. Add [model] to its file, or give --model.")
    return agent.model


def trainable(agent: Agent) -> Model:
    model = model_of(agent)
    if model.url:
        raise BadInputError(
            f"The weights of a served model ({model.url}) are out of reach. Give --model the folder or hub name that "
            "the server loads; `unteach audit` can then test the server. To keep the target from a hosted model, give "
            "--converter or --record-only, and run `unteach guard openai`."
        )
    if model.is_callable:
        raise BadInputError(
            "The agent is a Python callable, so the weights behind it are out of reach for training. Give "
            "--model their folder or hub name."
        )
    require_train_extra()
    return model


def new_folder(out: str | Path, model: Model) -> Path:
    folder = expanded(out).absolute()
    require_new_folder(folder)
    if (source := folder_of(model)) and folder.resolve().is_relative_to(source.resolve()):
        raise BadInputError(f"{folder} is inside the input model, which is never changed. Give --out another place.")
    return folder


def what_probing_sends(agent: Agent, what: str) -> list[str]:
    """The plan's warnings about what the audit sends to servers and callables."""
    model, judge = model_of(agent), agent.audit_judge
    warnings = (
        [f"During the audit, {describe(model)} is sent {what}, and what the agent's tools return."] if model.url else []
    )
    if judge and judge.url:
        warnings.append(f"The audit's judge, {describe(judge)}, is sent {what}, and the agent's replies.")
    if model.is_callable:
        warnings.append(
            f"The agent {model.name} is called hundreds of times with {what}. It runs its own tools, and Unteach "
            "cannot stop it from sending, storing or changing anything. Give it test accounts."
        )
    return warnings


def check_helpers(*helpers: Model | None) -> None:
    """Checks that each local model can be loaded, so that bad input shows before any change."""
    for helper in helpers:
        if helper and helper.is_local:
            require_train_extra()
            from unteach.models.local import load_config

            load_config(helper)


def require_confirm(agents: Iterable[Agent | None], confirm: Callable[[Plan], bool] | None) -> list[Agent]:
    """Refuses to probe a callable without `confirm`. Returns the agents that are callables."""
    callables = [each for each in agents if each and each.model and each.model.is_callable]
    if callables and confirm is None:
        raise BadInputError(
            "The agent is a Python callable that runs its own tools for real, so testing it needs `confirm`. To "
            "agree, pass confirm=lambda plan: True."
        )
    return callables


def require_consent(agents: Iterable[Agent | None], what: str, confirm: Callable[[Plan], bool] | None) -> None:
    """Asks for confirmation before an audit calls a callable. Any other audit needs none."""
    if not (callables := require_confirm(agents, confirm)) or confirm is None:
        return
    warnings = dict.fromkeys(warning for agent in callables for warning in what_probing_sends(agent, what))
    if not confirm(Plan(steps=("Send the audit's test questions to the agent.",), warnings=tuple(warnings))):
        raise UnfinishedError("The plan was not confirmed, so the audit did not run. The agent was not called.")
