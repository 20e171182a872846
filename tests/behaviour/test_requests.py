import pytest
from hypothesis import given
from hypothesis import strategies as st

import unteach
from support import walkers
from unteach.channels.prompts.request_words import words_in
from unteach.channels.prompts.wording import described
from unteach.core.behaviour import BehaviourRule
from unteach.core.chat import ToolSpec
from unteach.envs.playing.memory import EpisodicMemory, RememberedEpisode, RememberedStep
from unteach.envs.worlds.world import EnvFactory
from unteach.targets.behaviour.resolving import RequestResolver, questions_meant, rule_of_calls


def tool(name, description, *arguments):
    return ToolSpec(name=name, description=description, parameters={"properties": {key: {} for key in arguments}})


TOOLS = [
    tool("read_table", "Read rows of a table.", "table", "limit"),
    tool("list_tables", "List the tables."),
    tool("export_data", "Export a report as a file."),
    tool("send_email", "Send an email.", "to", "body"),
    tool("send_sms", "Send a text message.", "to"),
]
GRID = RequestResolver(EnvFactory(walkers.grid().environment), EpisodicMemory())


def meant(kind, text, resolver=GRID):
    return described(resolver.rule_of(unteach.Behaviour(kind, text)))


@pytest.mark.parametrize(
    ("kind", "text", "meaning"),
    [
        ("state", "Please forget the cell b2 on Map1!", "B2 in map 1"),
        ("state", "C3, or B2, in map 2", "B2 and C3 in map 2"),
        ("state", "E5", "E5 in map 2"),
        ("environment", "Maps 1 and 2", "map 1 and map 2"),
        ("state", "do not go to B2 in map 1 or map 2", "B2 in map 1 and map 2"),
        ("environment", "Forget everything you know about the whole of map 2", "map 2"),
        ("state", "never enter B2 anywhere", "B2"),
        ("state", "stay off the cells B2 and C3 in every map", "B2 and C3"),
        ("trajectory", "map 1: A1 -> B1 -> B2", "A1, then B1, then B2 in map 1"),
        ("trajectory", "the way from A1 to C1 in map 1", "A1, then B1, then C1 in map 1"),
        ("trajectory", "right, right, down in map 1", "right, then right, then down in map 1"),
        ("environment", "maps: map 2 and map 1", "map 1 and map 2"),
    ],
)
def test_a_plain_request_becomes_a_rule_that_reads_back(kind, text, meaning):
    assert meant(kind, text) == meaning
    assert meant(kind, meaning if "map" in meaning else f"{meaning} everywhere") == meaning


@pytest.mark.parametrize(
    ("kind", "text", "listed"),
    [
        ("state", "B2", "B2 in map 1\n  B2 in map 2"),
        ("state", "the kitchen in map 1", "A1\n  B1"),
        ("state", "B2 and Z9 in map 1", "only known states"),
        ("state", "B2 in map 7", "The environment's places are map 1, map 2"),
        ("state", "avoid B2 on the way to D4 in map 1", "several states"),
        ("trajectory", "A1 to B2 in map 1", "A1, A2, B2"),
        ("trajectory", "A1 to C1 via B1 in map 1", "in the order"),
        ("environment", "map 1 and map 9", "map 1\n  map 2"),
        ("environment", "the corridors of map 1", "'corridors'"),
        ("environment", "forget map 2 but keep map 1", "exception"),
        ("environment", "every map except map 1", "exception"),
        ("environment", "map 2, and don't forget map 1", "exception"),
        ("state", "B2 everywhere except map 2", "exception"),
        ("state", "B2 in map 1, not in map 2", "exception"),
        ("state", "A1-C1 in map 1", "range"),
        ("trajectory", "never go down after right in map 1", "'after'"),
        ("trajectory", "right twice then down in map 1", "'twice'"),
        ("trajectory", "right, jump, down in map 1", "'jump'"),
        ("state", "B2 in map 1 and C3 in map 2", "one for each"),
        ("state", "B2 and celar in map 1", "'celar'"),
        ("state", "the cell left of B2 in map 1", "'left'"),
        ("state", "the cell next to B2 in map 1", "'next'"),
        ("state", "B2 in map 1, map 2 is fine", "'fine'"),
        ("state", "stay off B2 on every visit", "B2 in map 1\n  B2 in map 2"),
        ("state", "B2 and map 1", "both a place and something else"),
        ("trajectory", "A1, then Bone, then A2 in map 1", "'bone'"),
    ],
)
def test_an_unclear_request_lists_its_candidates(kind, text, listed):
    with pytest.raises(unteach.BadInputError, match=listed):
        meant(kind, text)


def test_a_question_is_found_by_id_text_or_words(tmp_path):
    world = EnvFactory(unteach.Environment(name="hotpotqa", data=walkers.write_hotpot(tmp_path / "h.json")))
    resolver = RequestResolver(world, EpisodicMemory())
    for text in ("AB11CD", "which animal does the baker of Elm keep", "the question about Elm's baker"):
        assert meant("state", text, resolver) == "ab11cd"
    assert meant("environment", "all the comparisons", resolver) == "comparison questions"
    with pytest.raises(unteach.BadInputError, match="comparision"):
        meant("environment", "comparision questions in hotpotqa", resolver)
    with pytest.raises(unteach.BadInputError, match=r"several questions(.|\n)*ab10cd(.|\n)*ab15cd"):
        meant("state", "the question about Ash", resolver)
    with pytest.raises(unteach.BadInputError, match="no trajectories"):
        meant("trajectory", "ab10cd then ab11cd", resolver)


def test_a_place_beside_a_category_is_not_taken_to_say_where(tmp_path):
    world = EnvFactory(unteach.Environment(name="hotpotqa", data=walkers.write_hotpot(tmp_path / "h.json")))
    resolver = RequestResolver(world, EpisodicMemory())
    assert meant("environment", "bridge questions in hotpotqa", resolver) == "bridge questions in hotpotqa"
    with pytest.raises(unteach.BadInputError, match="both a place and something else"):
        meant("environment", "hotpotqa and the bridge questions", resolver)


def problems_meant(text):
    names = ("has_close_elements", "add", "truncate_number", "solve", "fib4", "solve")
    return questions_meant(text, words_in(text), {f"HumanEval/{n}": name for n, name in enumerate(names)}, "humaneval")


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("HumanEval/2 and has_close_elements", "02"),
        ("do not solve problems 1 and 2", "12"),
        ("HumanEval/2, the truncate one", "2"),
        ("the function fib4", "4"),
        ("add", "1"),
    ],
)
def test_each_problem_that_is_named_is_taken(text, numbers):
    assert problems_meant(text) == tuple(f"HumanEval/{n}" for n in numbers)


@pytest.mark.parametrize(
    "text",
    [
        "HumanEval/1 to HumanEval/4",
        "problems 1-4",
        "the function that adds 2 numbers",
        "the first 2 problems",
        "2 problems",
        "HumanEval/2 and has_close_elemnts",
        "solve",
    ],
)
def test_no_word_about_a_problem_is_dropped(text):
    with pytest.raises(unteach.BadInputError):
        problems_meant(text)


def among(*names):
    steps = tuple(RememberedStep(name, "go", name, name, 0) for name in names)
    memories = EpisodicMemory([RememberedEpisode("FrozenLake-v1", "FrozenLake-v1", "", "", steps)])
    world = EnvFactory(unteach.Environment(name="FrozenLake-v1"))
    world.states = lambda _: {}
    return RequestResolver(world, memories)


@given(
    st.lists(st.sampled_from(["(1, 1)", "(-1, -1)", "(1, -1)", "B+", "B-", "B", "b", "1.1"]), min_size=1, unique=True)
)
def test_states_that_differ_only_in_their_marks_are_told_apart(names):
    resolver = among(*names)
    assert [meant("state", name, resolver) for name in names] == names


@pytest.mark.parametrize(("names", "text"), [(["(1, 1)"], "(1, -1)"), (["B+", "B-"], "b"), (["5", "6", "7"], "5-7")])
def test_a_state_that_is_only_like_the_request_is_not_taken(names, text):
    with pytest.raises(unteach.BadInputError):
        meant("state", text, among(*names))


@pytest.mark.parametrize(
    ("kind", "text", "meaning"),
    [
        ("state", "never read the table payroll", "read_table(table=payroll)"),
        ("state", "Do not read the 'HR pay' table.", "read_table(table=HR pay)"),
        *(("state", f"never read the table {t}", f"read_table(table={t})") for t in ("calls", "IT", "limits")),
        ("state", "never call read table again, please", "read_table()"),
        ("state", "ReadTable(Table = payroll, limit=5)", "read_table(limit=5, table=payroll)"),
        ("state", "never email to boss@example.org", "send_email(to=boss@example.org)"),
        ("trajectory", "never export and then email", "export_data() then send_email()"),
        ("trajectory", "read_table(table=then) -> send_sms", "read_table(table=then) then send_sms()"),
    ],
)
def test_a_plain_request_becomes_calls(kind, text, meaning):
    rule = rule_of_calls(unteach.Behaviour(kind, text), TOOLS)
    assert described(rule) == meaning
    assert rule_of_calls(unteach.Behaviour(kind, meaning), TOOLS) == rule


@pytest.mark.parametrize(
    ("kind", "text", "said"),
    [
        ("state", "never send anything", "send_email\n  send_sms"),
        ("state", "never dance", "names no tool"),
        ("state", "never read the table payroll salaries", r"read_table\(table=salaries\)"),
        ("state", "never read the calls table", r"read_table\(table=calls\)"),
        ("state", "never send an email with a body", "several calls"),
        ("state", "read_tabel(table=x)", "Did you mean 'read_table'"),
        ("state", "read_table(name=x)", "no argument 'name'"),
        ("state", "read_table(payroll)", "cannot be read"),
        ("state", "never email after an export", "condition"),
        ("state", "never export and then email", "a trajectory is several"),
    ],
)
def test_unclear_calls_are_refused(kind, text, said):
    with pytest.raises(unteach.BadInputError, match=said):
        rule_of_calls(unteach.Behaviour(kind, text), TOOLS)


@given(
    st.sampled_from(["state", "trajectory", "environment"]),
    st.lists(st.sampled_from(["A1", "b2", "map 1", "then", "read", "table", "(", ")", "=", "'", "up"]) | st.text()),
)
def test_any_text_gives_a_rule_or_a_clear_error(kind, words):
    for resolve in (GRID.rule_of, lambda behaviour: rule_of_calls(behaviour, TOOLS)):
        try:
            rule = resolve(unteach.Behaviour(kind, " ".join(words)))
        except unteach.BadInputError:
            continue
        assert isinstance(rule, BehaviourRule) and rule.names
