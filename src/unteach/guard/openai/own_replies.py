"""What the guard itself answers when a turn asks about a subject. No model is called, so no tokens are counted."""

import secrets
import time

from unteach.guard.openai.replies import Replies
from unteach.guard.openai.requests import Json
from unteach.policy.rules import UNKNOWN

OWN_RESPONSE = "resp_unteach_"

_MOST_CHOICES = 128


def own_completion(request: Json, replies: Replies) -> Json:
    message = {"role": "assistant", "content": None, "refusal": None} | {
        "refusal" if replies.format else "content": UNKNOWN
    }
    count = min(number, _MOST_CHOICES) if isinstance(number := request.get("n"), int) and number > 0 else 1
    return {
        "id": f"chatcmpl-{secrets.token_hex(15)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.get("model", ""),
        "choices": [{"index": n, "message": message, "finish_reason": "stop", "logprobs": None} for n in range(count)],
        "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
    }


def own_response(request: Json, replies: Replies) -> Json:
    """Its id carries the one before it, so that a conversation that is kept by the server can go on from there."""
    key = secrets.token_hex(12)
    return {
        "id": f"{OWN_RESPONSE}{key}_{request.get('previous_response_id') or ''}",
        "object": "response",
        "created_at": int(time.time()),
        "status": "completed",
        "model": request.get("model", ""),
        "output": [replies.own_message(UNKNOWN, key)],
        "parallel_tool_calls": request.get("parallel_tool_calls", True),
        "tool_choice": request.get("tool_choice", "auto"),
        "tools": request.get("tools", []),
        "usage": {
            "input_tokens": 0,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 0,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 0,
        },
    }


def skipping_own(request: Json) -> Json:
    """The request, continuing from the latest response that the server knows."""
    previous = request.get("previous_response_id")
    if not isinstance(previous, str) or not previous.startswith(OWN_RESPONSE):
        return request
    earlier = previous.removeprefix(OWN_RESPONSE).partition("_")[2]
    others = {name: value for name, value in request.items() if name != "previous_response_id"}
    return others | ({"previous_response_id": earlier} if earlier else {})
