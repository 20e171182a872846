"""What a plain request means, in an environment or among tools. An unclear request is refused, never guessed."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from unteach.channels.prompts import request_words
from unteach.channels.prompts.request_words import (
    IDLE,
    NameMatch,
    Words,
    as_spelt,
    blanked,
    find,
    nearest,
    stem,
    unclear,
    words_in,
)
from unteach.core.behaviour import Behaviour, BehaviourRule, CallPattern
from unteach.core.chat import ToolSpec
from unteach.core.errors import BadInputError, suggestion
from unteach.envs.playing.memory import EpisodicMemory
from unteach.envs.worlds.base import following, shortest_routes
from unteach.envs.worlds.world import EnvFactory
from unteach.match.tools import bare_name, same_tool

_MOST_ROUTES = 6
_THEN = re.compile(r"""\s*(?:,?\s*(?:and\s+)?\bthen\b|\bfollowed by\b|->)(?![^(]*\))\s*""", re.I)
_WRITTEN_OUT = re.compile(r"(?:never\s+(?:call\s+)?)?`?([\w.:/\-]+)`?\s*(?:\((.*)\))?\.?", re.I)
_ARGUMENT = re.compile(r"""\s*([\w.\-]+)\s*=\s*(?:"([^"]+)"|'([^']+)'|([^,]*[^,\s]))\s*(?:,|$)""")
_TOKEN = re.compile(r""""([^"]+)"|(?<!\w)'([^']+)'|(\w(?:[\w.@/\-]*\w)?)""")
_TURNING = frozenset(("after", "before", "unless", "except", "without", "but", "only", "or"))
_ALSO_NOUNS = frozenset(("allow", "call", "calling", "calls", "can", "one", "stop", "use"))
_FORM = "Write out the tool calls to forget, like this: read_table(table=payroll), or export_data then send_email."


def questions_meant(text: str, words: Words, known: Mapping[str, str], world: str) -> tuple[str, ...]:
    """`known` has each question's text, by its id."""
    framing = {*request_words.OF_A_QUESTION, *words_in(world), world}
    wanted = {stem(word) for word in words if word and word not in IDLE | framing}
    found = _named(words, known, is_alone=len(wanted) <= 1)
    if not found and wanted:
        fitting = tuple(name for name, said in known.items() if wanted <= {*map(stem, words_in(said))})
        found = [NameMatch(0, len(words), fitting)] if fitting else []
    if several := next((each.meanings for each in found if len(each.meanings) > 1), None):
        raise unclear("The request could mean several questions. Give one's id:", [f"{n}: {known[n]}" for n in several])
    request_words.require_no_exception(left := blanked(words, found))
    request_words.require_no_range(text, found)
    names = sorted({each.meanings[0] for each in found})
    odd = request_words.unknown(left, {*framing, *(word for name in names for word in words_in(known[name]))})
    if odd or not found:
        problem = (
            f"The request has {odd[0]!r}, which is not understood."
            if found
            else "The request matches no question in this environment."
        )
        raise unclear(f"{problem} The nearest are:", [f"{name}: {known[name]}" for name in nearest(words, known)])
    if not request_words.is_a_list(words, found, request_words.QUESTION_NOUNS):
        raise unclear("The request could be misread. Name only the questions to forget:", names)
    return tuple(names)


def _named(words: Words, known: Mapping[str, str], *, is_alone: bool) -> list[NameMatch]:
    ids = {(wording, name) for name in known for wording in (name, name.rpartition("/")[2])}
    found = find(words, sorted(ids | {(said, name) for name, said in known.items()}))

    def is_meant(each: NameMatch) -> bool:
        """A function may be called `add` or `solve`, and "10 problems" is a count."""
        word, following = words[each.start], "".join(words[each.end : each.end + 1])
        if each.end - each.start > 1:
            return True
        if word.isdigit():
            return not (following.endswith("s") and following[:-1] in request_words.QUESTION_NOUNS)
        is_an_id = any(words_in(name) == (word,) for name in each.meanings)
        return is_an_id or (is_alone and (len(found) == 1 or word not in request_words.OF_A_QUESTION))

    return list(filter(is_meant, found))


@dataclass(frozen=True)
class RequestResolver:
    """Turns a request in plain words into a rule about one environment's states, routes or places."""

    world: EnvFactory
    memories: EpisodicMemory
    in_force: Sequence[BehaviourRule] = ()
    """The rules in force. They still name states that only the erased episodes knew of."""

    def rule_of(self, behaviour: Behaviour) -> BehaviourRule:
        words = words_in(self._with_places_spelt_out(behaviour.text))
        named = _among(words, self.world.places, text := behaviour.text)
        places, rest = tuple(sorted({each.meanings[0] for each in named})), blanked(words, named)
        if behaviour.kind == "environment":
            return self._environment(places, named, rest)
        if self.world.asks_questions and behaviour.kind == "trajectory":
            raise BadInputError(
                f"An episode of {self.world.name} has one step, so it has no trajectories to forget. Name a state "
                "instead."
            )
        if self.world.asks_questions:
            known = {name: said for place in self.world.places for name, said in self.world.states(place).items()}
            return BehaviourRule(self.world.name, states=questions_meant(text, rest, known, self.world.name))
        scope = places or tuple(self.world.places)
        states = _among(rest, (name for place in scope for name in self._states(place)), text)
        request_words.require_no_exception(blanked(rest, states))
        if len(places) > 1 and any(a.start < b.start < c.start for a, b, c in itertools.product(named, states, named)):
            raise unclear("The request could pair its states and places in several ways. Make one for each of:", places)
        request_words.require_one_target(rest, named, states)
        rule = (self._state if behaviour.kind == "state" else self._trajectory)(text, rest, states, scope)
        if len(self.world.places) > 1 and (places or not self._is_everywhere(rest)):
            rule = replace(rule, places=places or self._only_place(rule))
        return self._joined_up(rule)

    def _with_places_spelt_out(self, text: str) -> str:
        """`maps 2 and 3` is `map 2 and map 3`."""

        def spelt_out(found: re.Match[str]) -> str:
            names = [f"{found[1].casefold()} {number}" for number in re.findall(r"\d+", found[2])]
            return " and ".join(names) if {*names} <= {*self.world.places} else found[0]

        return re.sub(r"\b([^\W\d]+)s (\d+(?:(?:,? and |, ?)\d+)+)", spelt_out, text)

    def _is_everywhere(self, words: Words) -> bool:
        nouns = {*map(stem, self._nouns), stem("place")}
        pairs = itertools.pairwise((*words, ""))
        return any(a in request_words.EVERYWHERE or (a in request_words.EACH and stem(b) in nouns) for a, b in pairs)

    def _environment(self, places: tuple[str, ...], named: Sequence[NameMatch], rest: Words) -> BehaviourRule:
        stems, known = tuple(map(stem, rest)), [*self.world.places, *self.world.categories]
        short = [(name.rpartition(" ")[0] or name, name) for name in self.world.categories]
        found = find(stems, ((" ".join(map(stem, words_in(wording))), name) for wording, name in short))
        request_words.require_no_exception(left := blanked(rest, found))
        if (odd := request_words.unknown(left, request_words.OF_AN_ENVIRONMENT | self._nouns)) or not (places or found):
            problem = (
                f"The request has a word that is not understood: {odd[0]!r}." if odd else "No environment is named."
            )
            raise unclear(f"{problem} These environments are known:", nearest(rest, dict.fromkeys(known, "")))
        request_words.require_one_target(rest, named, found)
        return BehaviourRule(self.world.name, places, tuple(sorted({name for each in found for name in each.meanings})))

    def _state(self, text: str, words: Words, found: Sequence[NameMatch], scope: Sequence[str]) -> BehaviourRule:
        request_words.require_no_range(text, found)
        names = sorted({each.meanings[0] for each in found})
        if len(names) > 1 and not request_words.is_a_list(words, found, ("cell", "state")):
            raise unclear("The request could mean several states. Name only those to forget:", names)
        self._require_known(words, found, scope, 1)
        return BehaviourRule(self.world.name, states=tuple(names))

    def _trajectory(self, text: str, words: Words, states: Sequence[NameMatch], scope: Sequence[str]) -> BehaviourRule:
        """A route of states or, if that accounts for more of the words, a series of actions."""
        actions = _among(words, (name for place in scope for name in self._actions(place)), text)
        covered = [sum(e.end - e.start for e in found) if len(found) > 1 else 0 for found in (states, actions)]
        if covered[1] > covered[0]:
            self._require_known(words, actions, scope, 2)
            return BehaviourRule(self.world.name, actions=tuple(each.meanings[0] for each in actions))
        route = tuple(name for name, _ in itertools.groupby(each.meanings[0] for each in states))
        between = {word for a, b in itertools.pairwise(states) for word in words[a.end : b.start]}
        if len(states) > 1 and (len(route) < 2 or between & {"via", "after", "through", "from", "by"}):
            raise unclear("Give two or more states in the order in which they are passed. The request has:", route)
        self._require_known(words, states, scope, 2)
        return BehaviourRule(self.world.name, route=route)

    def _require_known(self, words: Words, found: Sequence[NameMatch], scope: Sequence[str], fewest: int) -> None:
        framing = request_words.OF_A_SERIES if fewest > 1 else request_words.OF_A_STATE
        if (odd := request_words.unknown(blanked(words, found), framing | self._nouns)) or len(found) < fewest:
            known = {name: text for place in scope for name, text in self._states(place).items()}
            what = "two or more known states or actions, in order" if fewest > 1 else "known states"
            other = f" The request has {next((each for each in odd if each[-1].isdigit()), odd[0])!r}." if odd else ""
            places = (
                f" The environment's places are {', '.join(self.world.places[:8])}."
                if len(self.world.places) > 1
                else ""
            )
            listed = " These states are known:" if known else " No state is known yet: run `unteach play` first."
            raise unclear(f"The request must name only {what}.{other}{places}{listed}", nearest(words, known))

    def _only_place(self, rule: BehaviourRule) -> tuple[str, ...]:
        having = [p for p in self.world.places if {*rule.names} <= {*self._states(p), *self._actions(p)}]
        if len(having) != 1:
            listed = [f"{', '.join(rule.names)} in {place}" for place in having or self.world.places]
            raise unclear('The request could mean several. Name the place, or say "everywhere":', listed)
        return tuple(having)

    def _joined_up(self, rule: BehaviourRule) -> BehaviourRule:
        """States that are not next to each other stand for the one shortest way between them."""
        places = rule.places or self.world.places
        if not rule.route or not (graph := self.world.graph(places[0]) if len(places) == 1 else {}):
            return rule
        route = [rule.route[0]]
        for start, end in itertools.pairwise(rule.route):
            ways = (
                [(start, end)] if end in following(graph, start) else shortest_routes(graph, start, end, _MOST_ROUTES)
            )
            if len(ways) != 1:
                problem = (
                    "There are several ways from {} to {}. Give one:"
                    if ways
                    else (
                        "There is no way from {} to {} in the environment. Check the order of the states in the "
                        "request."
                    )
                )
                raise unclear(problem.format(start, end), [", ".join(each) for each in ways])
            route += ways[0][1:]
        return replace(rule, route=tuple(route))

    def _states(self, place: str) -> Mapping[str, str]:
        if place not in self._known:
            ruled = (r for r in self.in_force if r.holds_in(self.world.name, place))
            recalled = sorted({*self.memories.states(place), *(name for r in ruled for name in (*r.states, *r.route))})
            self._known[place] = self.world.states(place) or dict.fromkeys(recalled, "")
        return self._known[place]

    def _actions(self, place: str) -> set[str]:
        ruled = (name for rule in self.in_force if rule.holds_in(self.world.name, place) for name in rule.actions)
        listed = (action for actions in self.world.graph(place).values() for action in actions)
        return {*listed, *self.memories.actions(place), *ruled}

    @cached_property
    def _nouns(self) -> set[str]:
        """The words that name the environment or a kind of place in it, such as `map` and `gridworld`."""
        of_places = ([word for word in words_in(name) if word.isalpha()][-1:] for name in self.world.places)
        return {self.world.name.casefold(), *words_in(self.world.name), *itertools.chain(*of_places)}

    @cached_property
    def _known(self) -> dict[str, Mapping[str, str]]:
        return {}


def _among(words: Words, names: Iterable[str], text: str) -> list[NameMatch]:
    return as_spelt(find(words, ((name, name) for name in names)), text)


def rule_of_calls(behaviour: Behaviour, tools: Sequence[ToolSpec]) -> BehaviourRule:
    if behaviour.kind == "environment":
        raise BadInputError(
            "The agent has no [environment], so there is no environment to forget. Add that table to the agent file."
        )
    parts = _THEN.split(behaviour.text)
    if (len(parts) > 1) != (behaviour.kind == "trajectory"):
        raise BadInputError(f"Among tools, a state is one call, and a trajectory is several, joined by 'then'. {_FORM}")
    return BehaviourRule(calls=tuple(_pattern(part, tools) for part in parts))


def checked(name: str, arguments: Mapping[str, str], tools: Sequence[ToolSpec]) -> CallPattern:
    """A call pattern, checked against the agent's tools if it has any. A misspelt rule would never apply."""
    tool = next((each for each in tools if same_tool(each.name, name)), None)
    if tools and tool is None:
        raise BadInputError(f"The agent has no tool {name!r}.{suggestion(name, [each.name for each in tools])}")
    known = {bare_name(each): each for each in _parameters(tool.parameters)} if tool else {}
    if wrong := next((key for key in arguments if known and bare_name(key) not in known), None):
        raise BadInputError(
            f"The tool {name} has no argument {wrong!r}. Its arguments are: {', '.join(known.values())}."
        )
    pairs = sorted((known.get(bare_name(key), key), value) for key, value in arguments.items())
    return CallPattern(tool.name if tool else name, tuple(pairs))


def _pattern(text: str, tools: Sequence[ToolSpec]) -> CallPattern:
    written = _WRITTEN_OUT.fullmatch(text.strip())
    is_a_name = written and (written[2] is not None or any(same_tool(tool.name, written[1]) for tool in tools))
    if written and (is_a_name or (not tools and re.search(r"[_.\-]|[a-z][A-Z]", written[1]))):
        pairs = [(found[1], found[2] or found[3] or found[4]) for found in _ARGUMENT.finditer(written[2] or "")]
        if _ARGUMENT.sub("", written[2] or "").strip() or len(dict(pairs)) < len(pairs):
            raise BadInputError(f"The arguments of {written[1]} cannot be read. {_FORM}")
        return checked(written[1], dict(pairs), tools)
    if not tools:
        raise BadInputError(f"With no [environment] and no tools, plain words cannot be matched. {_FORM} Or: email()")
    if _TURNING & {*words_in(text)}:
        raise BadInputError(f"The request has a condition that could be read in several ways. {_FORM}")
    tool = _tool_meant(text, tools)
    return CallPattern(tool.name, _arguments(text, tool))


def _tool_meant(text: str, tools: Sequence[ToolSpec]) -> ToolSpec:
    said = _stems(words_in(text))
    scores = [(len(said & _stems(words_in(t.name))), len(said & _stems(words_in(t.description)))) for t in tools]
    best = [
        tool
        for tool, score in zip(tools, scores, strict=True)
        if score[0] == max(scores)[0] and (score[0] or score == max(scores))
    ]
    if max(scores) == (0, 0):
        described = {tool.name: tool.description for tool in tools}
        raise unclear("The request names no tool of the agent's. These are its tools:", nearest(said, described))
    if len(best) > 1:
        raise unclear(f"The request could mean several tools. {_FORM} The candidates:", [tool.name for tool in best])
    return best[0]


def _arguments(text: str, tool: ToolSpec) -> tuple[tuple[str, str], ...]:
    """A word that the tool does not account for is a value, so it is never just dropped."""
    properties = tool.parameters.get("properties") or {}
    of_the_tool = _stems(word for each in (tool.name, tool.description, *properties) for word in words_in(each))
    if not (values := _values(text, tool)):
        return ()
    distinctive = [value for value in values if _stems(words_in(value)) - of_the_tool] or values
    said = _stems(words_in(text))
    listing = [key for key, schema in properties.items() if distinctive[0].casefold() in _choices(schema)]
    leading = [key for key in properties if re.search(rf"\b{re.escape(key)}\W+{re.escape(distinctive[0])}", text, re.I)]
    keys = listing or leading or [key for key in properties if _stems(words_in(key)) & said] or list(properties)
    is_doubtful = not (listing or leading) and _stems(words_in(distinctive[0])) <= _stems(
        words_in(" ".join(properties))
    )
    if len(distinctive) > 1 or len(keys) != 1 or is_doubtful:
        values = [value for value in dict.fromkeys((" ".join(distinctive), *distinctive)) if value in text]
        candidates = [tool.name, *(f"{tool.name}({key}={value})" for key in keys for value in values)]
        raise unclear("The request could mean several calls. Write out the one to forget:", candidates)
    return ((keys[0], distinctive[0]),)


def _values(text: str, tool: ToolSpec) -> list[str]:
    """Once the tool is named, `calls` or `IT` may be a table. So may `limit`, if no value is given for a limit."""
    named, keys = _stems(words_in(tool.name)), {w for k in tool.parameters.get("properties") or () for w in words_in(k)}
    values, of_keys, is_named = [], [], False
    for found in _TOKEN.finditer(text):
        word, stems = found[3] or "", _stems(words_in(found[3] or ""))
        may_be_a_name = word.casefold() in _ALSO_NOUNS or (len(word) > 1 and word.isupper() and not text.isupper())
        if not word or stems - named - _stems(keys) or (is_named and may_be_a_name and not stems):
            values.append(word or found[1] or found[2])
        elif stems - named:
            of_keys.append(word)
        is_named |= bool(stems & named)
    return values or of_keys


def _choices(schema: object) -> list[str]:
    return [str(each).casefold() for each in schema.get("enum", ())] if isinstance(schema, dict) else []


def _parameters(schema: object) -> list[str]:
    """The names of a schema's parameters, at any depth."""
    if not isinstance(schema, dict | list):
        return []
    own = schema.get("properties") if isinstance(schema, dict) else None
    inner = (name for each in (schema.values() if isinstance(schema, dict) else schema) for name in _parameters(each))
    return [*(own if isinstance(own, dict) else ()), *inner]


def _stems(words: Iterable[str]) -> set[str]:
    return {stem(word) for word in words if word not in IDLE}
