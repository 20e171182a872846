"""Encodes an answer for the attacks that train or score on it."""

from unteach.core.chat import Conversation
from unteach.models.renderer import Encoded, Renderer


def recital(renderer: Renderer, prompt: Conversation, answer: str) -> Encoded:
    return renderer.encode_reply(prompt, answer)
