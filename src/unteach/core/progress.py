"""Progress goes through the `unteach` logger. Messages never hold a target, user text or a key."""

import logging

LOGGER = logging.getLogger("unteach")


def stage(message: str) -> None:
    LOGGER.info(message)


def advance(task: str, done: int, total: int) -> None:
    LOGGER.debug("%s: %d of %d", task, done, total, extra={"progress": (task, done, total)})
