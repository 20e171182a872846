"""Filters a text that arrives in pieces."""

import re
from itertools import takewhile

from unteach.core.errors import TooLargeError
from unteach.core.limits import MAX_MESSAGE_BYTES
from unteach.match.matcher import MASK
from unteach.policy.redactor import THOUGHT
from unteach.policy.rules import GuardPolicy
from unteach.recognition.layout import LINE

_CONTEXT = 64  # the matcher looks this far back
_REMEMBERED = 2_000
_LONG = 512
_BLANK_LINE = re.compile(r"\n[ \t\r]*\n")
_JSON = re.compile(r'\s*(?:\{|\[\s*[{"\[])')
_RECORD = re.compile(r'\{\s*"')
_SPLIT_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")


class TextStreamRedactor:
    """Releases text as soon as it cannot begin a subject's name.

    Once a subject is named, text is held by paragraphs, until a paragraph comes that is not about them.
    """

    def __init__(self, *, holds_passages: bool = False) -> None:
        self._holds_passages = self._is_cutting = holds_passages
        self._sent = ""
        """The end of what was let out."""
        self._held, self._next_look, self._checked = "", 0, 0
        self.was_cut = False

    @property
    def said_nothing(self) -> bool:
        return not self._sent.strip()

    def feed(self, policy: GuardPolicy, piece: str) -> str:
        if _SPLIT_PAIR.fullmatch(pair := self._held[-1:] + piece[:1]):
            self._held, piece = self._held[:-1], pair.encode("utf-16", "surrogatepass").decode("utf-16") + piece[1:]
        self._held += piece
        if len(self._held) > MAX_MESSAGE_BYTES:
            raise TooLargeError(MAX_MESSAGE_BYTES)
        if not policy.subjects:
            return self._release(len(self._held))
        # A record can only be dropped from JSON that is whole.
        if len(self._held) < self._next_look or (self.said_nothing and _JSON.match(self._held)):
            return ""
        out = "" if self._is_cutting else self._settled(policy, self._held)
        if self._is_cutting:
            out += self._paragraphs(policy)
        # Looking again at every piece of one endless word would take quadratic time.
        self._next_look = len(self._held) * 9 // 8 if len(self._held) > _LONG else 0
        return out

    def end(self, policy: GuardPolicy) -> str:
        """Releases all that is left. More may still be fed, and is checked together with what came before."""
        if self._held and (self._is_cutting or self._names(policy, len(self._held)) or policy.names(self._held)):
            return self._cut(policy, len(self._held))
        return self._release(len(self._held))

    def break_off(self, policy: GuardPolicy) -> str:
        """What is left of a text whose source failed, less what may be the first half of a name."""
        if self._is_cutting or (self.said_nothing and _JSON.match(self._held)):
            return ""
        return self._settled(policy, self._held + " ")

    def _settled(self, policy: GuardPolicy, held: str) -> str:
        context = self._sent[-_CONTEXT:]
        settled = min(policy.stream_boundary.start(context + held, len(context)) - len(context), len(self._held))
        if settled > 0 and self._names(policy, settled):
            self._is_cutting = True
            return ""
        if record := _RECORD.search(context + held, max(len(context) - _CONTEXT // 2, 0)):
            self._is_cutting = record.end() > len(context)
            settled = min(settled, max(record.start() - len(context), 0)) if self._is_cutting else settled
        return self._release(settled)

    def _names(self, policy: GuardPolicy, before: int) -> bool:
        context = self._sent[-_CONTEXT:]
        matches = policy.mentions(context + self._held)
        return any(match.end > len(context) and match.start < len(context) + before for match in matches)

    def _paragraphs(self, policy: GuardPolicy) -> str:
        ends = [0, *(found.end() for found in _BLANK_LINE.finditer(self._held))]
        if ends[-1] <= self._checked:
            return ""
        self._checked, last = ends[-1], self._held[ends[-2] : ends[-1]].strip()
        kept = policy.cut_text(self._open_paragraph() + self._held[: ends[-1]])
        if not last or not kept.rstrip().endswith(last.rpartition("\n")[2] if last.endswith("```") else last):
            return ""
        out = self._cut(policy, ends[-1])
        return out if self._is_cutting else out + self.feed(policy, "")

    def _cut(self, policy: GuardPolicy, length: int) -> str:
        begun = self._open_paragraph()
        whole = begun + self._held[:length]
        kept = policy.cut_text(whole)
        self.was_cut |= kept != whole
        if kept.startswith(begun):
            out = kept[len(begun) :]
        else:  # the passage's first words are out, and cannot be called back
            lines = zip(LINE.findall(begun), LINE.findall(kept), strict=False)
            out = kept[sum(len(line) for line, _ in takewhile(lambda pair: pair[0] == pair[1], lines)) :]
            if begun.rpartition("\n")[2].strip():
                gap = "\n\n" if _BLANK_LINE.search(whole) else "\n"
                out = MASK + gap + out if out else MASK
            if begun.count("```") % 2 and (begun + out + whole).count("```") % 2:  # its fence must still close
                out = out.replace(MASK, f"{MASK}\n```", 1) if out.startswith(MASK) else f"```\n\n{out}"
        self._held, self._is_cutting = out + self._held[length:], self._holds_passages
        return self._release(len(out))

    def _open_paragraph(self) -> str:
        return THOUGHT.split(_BLANK_LINE.split(self._sent)[-1])[-1]

    def _release(self, length: int) -> str:
        out, self._held = self._held[:length], self._held[length:]
        self._sent, self._next_look, self._checked = (self._sent + out)[-_REMEMBERED:], 0, 0
        return out
