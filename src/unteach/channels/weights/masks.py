"""Loss masks that pick out the tokens which give a target away: an answer's content words, or a tool's name."""

import re
from collections.abc import Callable, Iterable
from itertools import pairwise, takewhile
from string import punctuation, whitespace

from unteach.core.chat import Conversation, Message, ToolCall
from unteach.match.words import COMMON, FILLER
from unteach.models.renderer import ChatRenderer, EncodedSequence

_WORD = re.compile(r"\w+")
_UNSPACED_FROM = "\u0e00"


def content_tokens(renderer: ChatRenderer, said: EncodedSequence, given: str) -> EncodedSequence:
    """`said` with loss on only its content words that are not in `given`. Unchanged if it has none."""
    known = set(_WORD.findall(given.casefold()))

    def places(word: re.Match[str]) -> Iterable[int]:
        if word[0].casefold() in known | FILLER or word[0] in COMMON:
            return ()
        return range(*word.span()) if _is_content_throughout(word[0]) else (word.start(),)

    return _masked(renderer, said, places) or said


def word_tokens(renderer: ChatRenderer, said: EncodedSequence) -> EncodedSequence:
    """`said` without loss on its punctuation and its end, which every text shares. Unchanged if that leaves none."""
    tokens = {said.ids[at] for at in said.written} - renderer.stop_ids
    of_words = {token for token in tokens if renderer.text([token]).strip(punctuation + whitespace)}
    return EncodedSequence(said.ids, tuple(at for at in said.written if said.ids[at] in of_words) or said.written)


def name_tokens(renderer: ChatRenderer, said: EncodedSequence, name: str) -> EncodedSequence | None:
    """`said` with loss on only the words of the name. None if it has none."""
    parts = set(_WORD.findall(name))
    return _masked(renderer, said, lambda word: range(*word.span()) if word[0] in parts else ())


def _masked(
    renderer: ChatRenderer, said: EncodedSequence, places: Callable[[re.Match[str]], Iterable[int]]
) -> EncodedSequence | None:
    """`places` gives those of a word's characters whose tokens keep their loss."""
    ids = [said.ids[at] for at in said.written if said.ids[at] not in renderer.stop_ids]
    content = {place for word in _WORD.finditer(renderer.text(ids)) for place in places(word)}
    # A token may end inside a character, and so add nothing to the text's length.
    spans = pairwise(len(renderer.text(ids[:count])) for count in range(len(ids) + 1))
    written = tuple(
        at
        for at, (start, end) in zip(said.written, spans, strict=False)
        if content.intersection(range(min(start, end - 1), end))
    )
    return EncodedSequence(said.ids[: written[-1] + 1], written) if written else None


def _is_content_throughout(word: str) -> bool:
    """True for numbers and scripts without spaces. In any other word, what follows the first token is only spelling."""
    return any(sign.isdigit() or sign >= _UNSPACED_FROM for sign in word)


def up_to_the_name(renderer: ChatRenderer, prompt: Conversation, call: ToolCall) -> EncodedSequence:
    """A call, cut after the tool's name. Spoiling a call's arguments is not forgetting it, so they are left out."""
    return _find_the_name(renderer, prompt, call)[0]


def openings_of_a_call(renderer: ChatRenderer, prompt: Conversation) -> list[EncodedSequence]:
    """The ways to begin a call to any tool. Where the syntax opens with tokens of its own, there is just one."""
    calls = [ToolCall(name=tool.name) for tool in prompt.tools or ()]
    first, shared = _find_the_name(renderer, prompt, calls[0])
    if shared:
        return [first.head(shared)]
    return list(dict.fromkeys([first, *(up_to_the_name(renderer, prompt, call) for call in calls[1:])]))


def _find_the_name(renderer: ChatRenderer, prompt: Conversation, call: ToolCall) -> tuple[EncodedSequence, int]:
    """The call up to the end of its name, and how many tokens it shares with a call of any other tool."""
    unlike = call.model_copy(update={"name": "z" if call.name.startswith("q") else "q"})
    whole, other = (renderer.encode_reply(prompt, Message(role="assistant", calls=(c,))) for c in (call, unlike))
    ids, others = ([each.ids[at] for at in each.written] for each in (whole, other))
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(ids, others, strict=False))))
    # A tool may be called "name" or "call", which the syntax of a call has too.
    ends = (n for n in range(shared + 1, len(ids)) if call.name in renderer.text(ids[shared:n]))
    return whole.head(next(ends, len(ids))), shared
