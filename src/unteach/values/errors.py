"""The error for what cannot be looked into, and so is never passed as clean."""


class UnreadableError(Exception):
    """A value cannot be decoded or rewritten. The message completes "it ...", and never quotes the value."""


class TooLargeError(UnreadableError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"is larger than the limit of {limit // 1024**2} MB")
