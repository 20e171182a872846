"""What is kept with an open item so that `review erase` can open its stores again. It holds no password."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from unteach.agent.description import Agent
from unteach.agent.file import with_paths
from unteach.core.errors import BadInputError
from unteach.core.paths import expanded
from unteach.core.record import Record

Orphans = Literal["erase", "keep"] | None

_SECRETS = ("password", "secret", "scram")


class _Source(Record):
    """All the stores of the run, since one may say whose the records of another are."""

    agent: Agent
    orphans: Orphans = None


def source_of(agent: Agent, orphans: Orphans) -> str:
    stores = _stores_of(agent)
    safe = (each.model_copy(update={"url": each.url and _without_password(each.url)}) for each in stores.memory)
    kept = stores.model_copy(update={"memory": tuple(each for each in safe if each.path or each.url or each.python)})
    return _Source(agent=kept, orphans=orphans).model_dump_json(exclude_defaults=True)


def reopened(sources: Iterable[str], given: Agent | None) -> tuple[Agent, Orphans]:
    """A store that is given again keeps the settings, such as `skip`, that it is not given anew."""
    kept = [_Source.model_validate_json(text) for text in dict.fromkeys(sources) if text]
    stores = {s.describe(): s for each in kept for s in each.agent.memory if s.path is None or s.path.exists()}
    now = _stores_of(given or Agent())
    for store in now.memory:
        new = {name: value for name, value in store if value}
        stores[store.describe()] = stores.get(store.describe(), store).model_copy(update=new)
    files = {file for each in kept if (file := each.agent.instructions) and file.exists()}
    if len(files) > 1 and not now.instructions:
        raise BadInputError(
            "Those items come from agents with different instructions. Erase each agent's by themselves."
        )
    orphans = {each.orphans for each in kept}
    agent = Agent(memory=tuple(stores.values()), instructions=now.instructions or next(iter(files), None))
    return agent, orphans.pop() if len(orphans) == 1 else None


def _stores_of(agent: Agent) -> Agent:
    return with_paths(Agent(memory=agent.stores, instructions=agent.instructions), _absolute)


def _absolute(path: Path) -> Path:
    return expanded(path).absolute()


def _without_password(url: str) -> str | None:
    """None for one that cannot be taken apart, since any part of it may then be the password."""
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        return None
    account, _, host = parts.netloc.rpartition("@")
    options = [(name, value) for name, value in parse_qsl(parts.query) if not any(word in name for word in _SECRETS)]
    user, query = account.partition(":")[0], urlencode(options, quote_via=quote)
    if "@" in parts.path + parts.fragment:
        return None
    return f"{parts.scheme}://{user and user + '@'}{host}{parts.path}{query and '?' + query}"
