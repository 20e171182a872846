"""The file in a model's folder that records what the model has forgotten."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError

from unteach.core.errors import BadInputError, error_summary
from unteach.core.record import Record
from unteach.models.protocol import Model, folder_of

_FILE = "unteach-model.json"


class ModelProvenance(Record):
    """The tools and subjects that a model has forgotten, and the queries that it was trained on for that."""

    format_version: Literal[1] = 1
    forgotten_tools: tuple[str, ...] = ()
    trained_queries: tuple[str, ...] = ()
    """Digests, so that a later audit can leave these queries out."""
    forgotten_subjects: tuple[str, ...] = ()
    """The ids of their requests, which are random and say nothing about them."""

    def extended(self, tools: Iterable[str] = (), queries: Iterable[str] = (), subjects: Iterable[str] = ()) -> Self:
        return type(self)(
            forgotten_tools=tuple(dict.fromkeys([*self.forgotten_tools, *tools])),
            trained_queries=tuple(sorted({*self.trained_queries, *queries})),
            forgotten_subjects=tuple(dict.fromkeys([*self.forgotten_subjects, *subjects])),
        )

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_text(self.model_dump_json(indent=1), encoding="utf-8")


def provenance_of(model: Model | None) -> ModelProvenance:
    folder = folder_of(model) if model else None
    if folder is None or not (folder / _FILE).exists():
        return ModelProvenance()
    try:
        return ModelProvenance.model_validate_json((folder / _FILE).read_bytes())
    except ValidationError as error:
        raise BadInputError(
            f"{folder / _FILE} is damaged, or from a newer Unteach: {error_summary(error)}. "
            "Restore this record of the model's training, or upgrade Unteach."
        ) from None
