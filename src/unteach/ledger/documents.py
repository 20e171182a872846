"""Sealed documents that belong to many requests. The chain signs each version, so an older one cannot be put back."""

import json
from typing import TypeVar

from unteach.core.errors import UnfinishedError
from unteach.core.record import Record
from unteach.ledger.chain import Chain

Document = TypeVar("Document", bound=Record)

IDENTITIES, OPEN_ITEMS = "identities", "open items"
FORMAT_VERSION = 1


def read_document(chain: Chain, name: str, kind: type[Document]) -> Document:
    """Empty if there is none. One that was tampered with is empty too, and is added to the chain's problems."""
    row = chain.connection.execute("SELECT identifiers FROM sealed WHERE request = ?", [name]).fetchone()
    if (signed := _signature(chain, name)) is None and row is None:
        return kind()
    text = ((row and chain.key.unseal(row[0], name)) or "").rstrip()
    if chain.key.sign(text) != signed:
        chain.problems.append(f"The {name} were changed or removed.")
        return kind()
    values = json.loads(text)
    if (version := values.pop("format_version")) != FORMAT_VERSION:
        raise UnfinishedError(
            f"The ledger's {name} have format version {version}; this Unteach reads version {FORMAT_VERSION}."
        )
    return kind.model_validate(values)


def write_document(chain: Chain, name: str, document: Record) -> None:
    values = document.model_dump(mode="json", exclude_defaults=True)
    text = json.dumps({"format_version": FORMAT_VERSION} | values)
    signed, earlier = chain.key.sign(text), _signature(chain, name)
    if signed != earlier and (values or earlier):
        chain.connection.execute("REPLACE INTO sealed VALUES (?, ?)", (name, chain.key.seal(text, name)))
        chain.append("sealed", name=name, signed=signed)


def _signature(chain: Chain, name: str) -> str | None:
    versions = (entry for entry in reversed(chain.entries) if entry["event"] == "sealed" and entry["name"] == name)
    return next((entry["signed"] for entry in versions), None)
