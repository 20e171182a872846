"""Runs LiteLLM's keyword filter on the keywords and texts given as JSON on stdin. It needs LiteLLM, not Unteach."""

import asyncio
import json
import os
import sys
from importlib.metadata import version

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # else it fetches a price list

from litellm.proxy.guardrails.guardrail_hooks.litellm_content_filter.content_filter import ContentFilterGuardrail
from litellm.types.guardrails import BlockedWord, ContentFilterAction

if __name__ == "__main__":
    given = json.load(sys.stdin)
    words = [BlockedWord(keyword=keyword, action=ContentFilterAction.MASK) for keyword in given["keywords"]]
    # With more patterns than Python's cache holds, it would compile each again for every text.
    sys.modules["re"]._MAXCACHE = sys.modules["re"]._MAXCACHE2 = 10 * len(words)
    guardrail = ContentFilterGuardrail(guardrail_name="subjects", blocked_words=words)
    filtered = asyncio.run(guardrail.apply_guardrail({"texts": given["texts"]}, {}, "response"))
    json.dump({"version": version("litellm"), "texts": filtered["texts"]}, sys.stdout)
