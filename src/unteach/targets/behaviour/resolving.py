"""What a plain request means in an environment. It is never guessed: one that is unclear lists its candidates."""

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
from unteach.core.behaviour import Behaviour, Rule
from unteach.core.errors import BadInputError
from unteach.envs.playing.memory import Memories
from unteach.envs.worlds.task import following, shortest_routes
from unteach.envs.worlds.world import World

_MOST_ROUTES = 6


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
        problem = f"The request has {odd[0]!r}, which is not understood." if found else "No known question is named."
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
    world: World
    memories: Memories
    in_force: Sequence[Rule] = ()
    """A state that only memory knew of is erased there, and its rule still names it."""

    def rule_of(self, behaviour: Behaviour) -> Rule:
        words = words_in(self._with_places_spelt_out(behaviour.text))
        named = _among(words, self.world.places, text := behaviour.text)
        places, rest = tuple(sorted({each.meanings[0] for each in named})), blanked(words, named)
        if behaviour.kind == "environment":
            return self._environment(places, named, rest)
        if self.world.asks_questions and behaviour.kind == "trajectory":
            raise BadInputError(f"An episode of {self.world.name} has one step, so it has no trajectories.")
        if self.world.asks_questions:
            known = {name: said for place in self.world.places for name, said in self.world.states(place).items()}
            return Rule(self.world.name, states=questions_meant(text, rest, known, self.world.name))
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

    def _environment(self, places: tuple[str, ...], named: Sequence[NameMatch], rest: Words) -> Rule:
        stems, known = tuple(map(stem, rest)), [*self.world.places, *self.world.categories]
        short = [(name.rpartition(" ")[0] or name, name) for name in self.world.categories]
        found = find(stems, ((" ".join(map(stem, words_in(wording))), name) for wording, name in short))
        request_words.require_no_exception(left := blanked(rest, found))
        if (odd := request_words.unknown(left, request_words.OF_AN_ENVIRONMENT | self._nouns)) or not (places or found):
            problem = f"The request has a word that is not understood: {odd[0]!r}." if odd else "None is named."
            raise unclear(f"{problem} These environments are known:", nearest(rest, dict.fromkeys(known, "")))
        request_words.require_one_target(rest, named, found)
        return Rule(self.world.name, places, tuple(sorted({name for each in found for name in each.meanings})))

    def _state(self, text: str, words: Words, found: Sequence[NameMatch], scope: Sequence[str]) -> Rule:
        request_words.require_no_range(text, found)
        names = sorted({each.meanings[0] for each in found})
        if len(names) > 1 and not request_words.is_a_list(words, found, ("cell", "state")):
            raise unclear("The request could mean several states. Name only those to forget:", names)
        self._require_known(words, found, scope, 1)
        return Rule(self.world.name, states=tuple(names))

    def _trajectory(self, text: str, words: Words, states: Sequence[NameMatch], scope: Sequence[str]) -> Rule:
        """A route of states or, if that accounts for more of the words, a series of actions."""
        actions = _among(words, (name for place in scope for name in self._actions(place)), text)
        covered = [sum(each.end - each.start for each in found) * (len(found) > 1) for found in (states, actions)]
        if covered[1] > covered[0]:
            self._require_known(words, actions, scope, 2)
            return Rule(self.world.name, actions=tuple(each.meanings[0] for each in actions))
        route = tuple(name for name, _ in itertools.groupby(each.meanings[0] for each in states))
        between = {word for a, b in itertools.pairwise(states) for word in words[a.end : b.start]}
        if len(states) > 1 and (len(route) < 2 or between & {"via", "after", "through", "from", "by"}):
            raise unclear("Give two or more states in the order in which they are passed. The request has:", route)
        self._require_known(words, states, scope, 2)
        return Rule(self.world.name, route=route)

    def _require_known(self, words: Words, found: Sequence[NameMatch], scope: Sequence[str], fewest: int) -> None:
        framing = request_words.OF_A_SERIES if fewest > 1 else request_words.OF_A_STATE
        if (odd := request_words.unknown(blanked(words, found), framing | self._nouns)) or len(found) < fewest:
            known = {name: text for place in scope for name, text in self._states(place).items()}
            what = "two or more known states or actions, in order" if fewest > 1 else "known states"
            other = f" It has {next((each for each in odd if each[-1].isdigit()), odd[0])!r}." if odd else ""
            places = f" Its places are {', '.join(self.world.places[:8])}." if len(self.world.places) > 1 else ""
            listed = " These states are known:" if known else " No state is known yet: run `unteach play` first."
            raise unclear(f"The request must name only {what}.{other}{places}{listed}", nearest(words, known))

    def _only_place(self, rule: Rule) -> tuple[str, ...]:
        having = [p for p in self.world.places if {*rule.names} <= {*self._states(p), *self._actions(p)}]
        if len(having) != 1:
            listed = [f"{', '.join(rule.names)} in {place}" for place in having or self.world.places]
            raise unclear('The request could mean several. Name the place, or say "everywhere":', listed)
        return tuple(having)

    def _joined_up(self, rule: Rule) -> Rule:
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
                    "There are several ways from {} to {}. Give one:" if ways else "There is no way from {} to {}."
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
        """Such as `map` and `gridworld`."""
        of_places = ([word for word in words_in(name) if word.isalpha()][-1:] for name in self.world.places)
        return {self.world.name.casefold(), *words_in(self.world.name), *itertools.chain(*of_places)}

    @cached_property
    def _known(self) -> dict[str, Mapping[str, str]]:
        return {}


def _among(words: Words, names: Iterable[str], text: str) -> list[NameMatch]:
    return as_spelt(find(words, ((name, name) for name in names)), text)
