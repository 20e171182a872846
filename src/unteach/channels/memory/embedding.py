"""New vectors for edited records, from the user's own embedding function or server."""

import json
from array import array
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from unteach.agent.description import Embedder
from unteach.agent.python_tools import import_object
from unteach.core.errors import UnreadableError, UnteachError

_BATCH = 64


class CachingEmbedder:
    """Embeds texts with the user's embedder, if one is given, and remembers the results."""

    def __init__(self, embedder: Embedder | None = None) -> None:
        self._embedder, self.is_given = embedder, embedder is not None
        self._vectors: dict[str, list[float]] = {}

    @cached_property
    def function(self) -> Callable[[list[str]], Any]:
        embedder = self._embedder
        assert embedder is not None
        if embedder.python:
            found = import_object(embedder.python, embedder.folder, "embedder")
            return getattr(found, "embed_documents", found)  # type: ignore[no-any-return]
        from unteach.models.served import ServedModel

        return ServedModel(embedder.as_model()).embed

    def prepare(self, texts: Sequence[str]) -> None:
        missing = [text for text in dict.fromkeys(texts) if text not in self._vectors] if self.is_given else []
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            try:
                vectors = [[float(number) for number in vector] for vector in self.function(batch)]
                self._vectors.update(zip(batch, vectors, strict=True))
            except UnteachError:
                raise
            except Exception as error:  # noqa: BLE001 - the user's code may raise anything, and may quote the text
                raise UnreadableError(
                    f"was not changed, because its embedder failed ({type(error).__name__})"
                ) from None

    def like(self, old: Any, text: str) -> Any:
        """The text's vector, in the same format as the old vector."""
        self.prepare([text])
        vector, (code, length) = self._vectors[text], _shape(old)
        if isinstance(old, bytes) and len(old) == 8 * len(vector):
            code, length = "d", len(vector)
        if length not in (0, len(vector)):
            raise UnreadableError(f"holds vectors of {length} numbers, and the embedder gives {len(vector)}")
        return array(code, vector).tobytes() if code else json.dumps(vector)

    def zeros_like(self, old: Any) -> Any:
        code, length = _shape(old)
        return bytes(len(old)) if code else json.dumps([0] * length)


def _shape(vector: Any) -> tuple[str, int]:
    if isinstance(vector, bytes):
        return "f", len(vector) // 4
    return "", str(vector).count(",") + 1
