"""A benchmark's files, in their upstream layout: from a folder, or else from the hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from unteach.core.errors import BadInputError, error_summary
from unteach.data.rows import json_rows, read_text, validated

Row = TypeVar("Row", bound=BaseModel)


class TextRow(BaseModel):
    text: str


@dataclass(frozen=True)
class BenchmarkFiles:
    """Reads a benchmark's files."""

    folder: Path | None
    repository: str
    """The data set on the hub, used when there is no folder."""

    def path(self, name: str) -> Path:
        if self.folder is None:
            return self._downloaded(name)
        if not self.folder.is_dir():
            raise BadInputError(f"{self.folder} is not a folder.")
        if not (self.folder / name).exists():
            raise BadInputError(f"{self.folder} has no {name}. Give --data a copy of {self.repository}.")
        return self.folder / name

    def listing(self, name: str) -> list[str]:
        if self.folder is not None:
            return [each.name for each in self.path(name).iterdir() if each.is_dir()]
        import huggingface_hub

        with self._from_the_hub(name):
            return [
                Path(each.path).name
                for each in huggingface_hub.list_repo_tree(self.repository, name, repo_type="dataset")
            ]

    def rows(self, name: str, kind: type[Row]) -> list[Row]:
        """The rows of a JSON list or of JSON Lines. A bare string is read as `{"text": ...}`."""
        path = self.path(name)
        rows = [validated(value, kind, f"{path}, line {line}") for line, value in json_rows(read_text(path), path)]
        if not rows:
            raise BadInputError(f"{path} holds no rows.")
        return rows

    def hub_rows(self, name: str, kind: type[Row]) -> list[Row]:
        """The rows of a Parquet file on the hub."""
        from pyarrow import parquet

        table = parquet.read_table(self._downloaded(name)).to_pylist()
        return [
            validated(value, kind, f"{self.repository}/{name}, row {number}") for number, value in enumerate(table, 1)
        ]

    def _downloaded(self, name: str) -> Path:
        import huggingface_hub

        with self._from_the_hub(name):
            return Path(huggingface_hub.hf_hub_download(self.repository, name, repo_type="dataset"))

    @contextmanager
    def _from_the_hub(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - the hub's client passes on its HTTP library's own errors
            raise BadInputError(
                f"The hub did not supply {name} of {self.repository} ({error_summary(error).rstrip('.')}). "
                "Give --data a folder that holds the data set."
            ) from None
