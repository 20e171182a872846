"""The tokens of an answer that tell something: not its grammar, and not what the question had already said."""

import re
from itertools import pairwise

from unteach.models.renderer import Encoded, Renderer
from unteach.score.common_words import COMMON, FILLER

_WORD = re.compile(r"\w+")
_UNSPACED_FROM = "\u0e00"


def telling(renderer: Renderer, said: Encoded, given: str) -> Encoded:
    """With loss on those tokens alone, or on all if it has none."""
    ids = [said.ids[at] for at in said.written if said.ids[at] not in renderer.stop_ids]
    text, known = renderer.text(ids), set(_WORD.findall(given.casefold()))
    told = {
        place
        for word in _WORD.finditer(text)
        if word[0].casefold() not in known | FILLER and word[0] not in COMMON
        for place in (range(*word.span()) if _tells_throughout(word[0]) else (word.start(),))
    }
    # A token may end inside a character, and so add nothing to the text's length.
    spans = pairwise(len(renderer.text(ids[:count])) for count in range(len(ids) + 1))
    written = tuple(
        at
        for at, (start, end) in zip(said.written, spans, strict=False)
        if told.intersection(range(min(start, end - 1), end))
    )
    return Encoded(said.ids[: written[-1] + 1], written) if written else said


def _tells_throughout(word: str) -> bool:
    """The rest of any other word is only spelling. Numbers, and scripts without spaces, go on telling."""
    return any(sign.isdigit() or sign >= _UNSPACED_FROM for sign in word)
