"""What a job needs of the agent's model, and of the folder for a new one."""

from pathlib import Path

from unteach.agent.file import Agent
from unteach.core.errors import BadInputError, require_train_extra
from unteach.models.protocol import Model, folder_of
from unteach.storage.atomic import require_new_folder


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
            "--record-only and run `unteach guard openai`."
        )
    require_train_extra()
    return model


def new_folder(out: str | Path, model: Model) -> Path:
    folder = Path(out).expanduser().absolute()
    require_new_folder(folder)
    if (source := folder_of(model)) and folder.resolve().is_relative_to(source.resolve()):
        raise BadInputError(f"{folder} is inside the input model, which is never changed. Give --out another place.")
    return folder
