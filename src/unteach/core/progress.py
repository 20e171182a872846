"""Progress goes through the `unteach` logger. Messages never hold a target, user text or a key."""

import logging

LOGGER = logging.getLogger("unteach")


def stage(message: str) -> None:
    LOGGER.info(message)


def advance(task: str, done: int, total: int) -> None:
    """Reports progress on a task. A total of 0 means that it is not known."""
    LOGGER.debug("%s: %d%s", task, done, f" of {total}" if total else "", extra={"progress": (task, done, total)})
