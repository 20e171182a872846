"""What is kept with an open item so that `review erase` can open its stores again. It holds no password."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl, quote, urlencode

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
    named = [store for store in _stores_of(agent).memory if store.store is None]
    memory = [each.model_copy(update={"url": _without_password(each.url)}) if each.url else each for each in named]
    kept = _stores_of(agent).model_copy(update={"memory": tuple(memory)})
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


def _without_password(url: str) -> str:
    """Split as `Memory.describe` splits it, since a password may hold any sign."""
    scheme, _, rest = url.partition("://")
    account, _, address = rest.rpartition("@")
    place, _, query = address.partition("?")
    user = account.partition(":")[0]
    if "?" in account:  # the sign belongs to a value in the query, which may be the password
        return f"{scheme}://{account.partition('?')[0].rpartition('@')[2].partition(':')[0]}"
    options = [(name, value) for name, value in parse_qsl(query) if not any(word in name for word in _SECRETS)]
    return f"{scheme}://{user and user + '@'}{place}" + (f"?{urlencode(options, quote_via=quote)}" if options else "")
