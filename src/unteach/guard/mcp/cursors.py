"""Stand-ins for a server's cursors that name a subject. Blanked, one would hide every later page."""

import secrets

_MOST = 1_000


class Cursors:
    def __init__(self) -> None:
        self._hidden: dict[str, str] = {}

    def stand_in(self, cursor: str) -> str:
        self._hidden[token := secrets.token_hex(12)] = cursor
        if len(self._hidden) > _MOST:
            del self._hidden[next(iter(self._hidden))]
        return token

    def behind(self, token: object) -> str | None:
        return self._hidden.get(token) if isinstance(token, str) else None
