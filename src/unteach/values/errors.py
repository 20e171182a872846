"""The error for what cannot be looked into, and so is never passed as clean."""


class UnreadableError(Exception):
    """A value cannot be decoded or rewritten. The message completes "it ...", and never quotes the value."""
