"""What to forget."""

from dataclasses import dataclass

from unteach.core.errors import BadInputError


@dataclass(frozen=True, init=False)
class Tool:
    """One or more tools, by name: `Tool("issue_refund", "close_ticket")`."""

    names: tuple[str, ...]

    def __init__(self, *names: str) -> None:
        if not names or not all(isinstance(name, str) and name.strip() for name in names):
            raise BadInputError('Name at least one tool, each as its own text: Tool("first", "second").')
        object.__setattr__(self, "names", tuple(dict.fromkeys(name.strip() for name in names)))
