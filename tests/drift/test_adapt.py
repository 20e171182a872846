"""API maps: how they are made, kept and applied."""

import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import unteach
from support.apis import FIND, SEARCH, mapped, tool, write
from support.chats import spec
from unteach.core.chat import ToolCall, ToolSpec
from unteach.data.api_files import read_map, yaml_value
from unteach.envs.drift import KINDS, ApiChange, ChangedApiToolbox, OldApiToolbox, generate
from unteach.policy.translating import UntranslatableError, backward, forward

MOVE = tool("move_money", "Move money between two accounts.", source="Pays.", target="Is paid.", memo="Why.")
PING = tool("ping", "Check that the server is up.")


class Echo:
    tools = (FIND, MOVE, PING)

    def call(self, call):
        return json.dumps([call.name, call.arguments], sort_keys=True)


def test_a_rename_is_certain_and_a_tool_without_a_successor_is_gone():
    found = mapped([FIND, MOVE, PING], [SEARCH, PING])
    entry = found.by_old["find_customer"]
    assert (entry.new, entry.status, entry.arguments) == ("search_customers", "certain", {"query": "text"})
    assert found.by_old["move_money"].status == "gone" and found.unchanged == ("ping",)


def test_twins_and_opposites_are_never_certain():
    twin = SEARCH.model_copy(update={"name": "lookup_customer"})
    assert mapped([FIND], [SEARCH, twin]).by_old["find_customer"].status == "review"
    lock, unlock = (tool(f"{verb}_door", f"{verb} the door of a room.", room="Which.") for verb in ("lock", "unlock"))
    assert not mapped([lock], [unlock]).by_old["lock_door"].is_applied


def test_arguments_that_nothing_tells_apart_are_left_to_a_person():
    old, new = (ToolSpec(**spec("pay", *names).model_dump()) for names in (("left", "right"), ("up", "down")))
    assert mapped([old], [new]).by_old["pay"].status == "review"


def test_the_first_part_of_a_split_is_no_rename():
    parts = {"column1": "The columns to read.", "column2": {"type": "string"}}
    old, new = tool("read", "Read.", columns=parts["column1"]), tool("read", "Read.", ["column1"], **parts)
    (entry,) = mapped([old], [new]).tools
    assert entry.status == "review" and entry.split["columns"].into == ("column1", "column2")


def test_merged_tools_get_their_selector():
    old = [tool(f"{verb}_issue", f"{verb} an issue.", number="The issue.") for verb in ("close", "reopen")]
    method = {"type": "string", "enum": ["close", "reopen"]}
    found = mapped(old, [tool("issue_write", "Close or reopen an issue.", method=method, number="The issue.")])
    assert [(e.new, e.select) for e in found.tools] == [("issue_write", {"method": m}) for m in method["enum"]]


@given(st.integers(0, 10**6), st.lists(st.text(max_size=12), min_size=3, max_size=3))
def test_a_translated_call_reads_back_as_it_was(seed, values):
    arguments = dict(zip(("source", "target", "memo"), values, strict=True))
    for entry in generate([MOVE], seed, set(KINDS) - {"split"}).tools:
        try:
            new = forward(entry, arguments)
        except UntranslatableError:
            assert entry.pack
        else:
            assert backward(entry, new) == arguments


@given(st.integers(0, 10**6))
def test_what_is_certain_about_a_generated_change_is_true(seed):
    drift, call = ApiChange(generate(Echo.tools, seed, rewording=0.5)), {"source": "a", "target": "b", "memo": "c"}
    proxy = OldApiToolbox(ChangedApiToolbox(Echo(), drift), found := mapped(Echo.tools, drift.next_version(Echo.tools)))
    if (entry := found.by_old.get("move_money")) and entry.is_applied:
        assert json.loads(proxy.call(ToolCall(name="move_money", arguments=call))) == ["move_money", call]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_change_breaks_the_old_call_and_takes_the_new(kind):
    drift = ApiChange(changes := generate([MOVE], 0, [kind]))
    (entry,), old = changes.tools, ToolCall(name="move_money", arguments={"source": "a", "target": "b", "memo": "c"})
    new = ToolCall(name=entry.new, arguments=forward(entry, old.arguments))
    assert f"Use {entry.new}(" in ChangedApiToolbox(Echo(), drift).call(old)
    assert "Use" not in ChangedApiToolbox(Echo(), ApiChange(changes, hints=False)).call(old)
    assert ChangedApiToolbox(Echo(), drift).call(new) == Echo().call(old)
    late = ChangedApiToolbox(Echo(), ApiChange(changes, after_calls=1, results="tagged"))
    assert [late.call(old), late.call(old)[:6], late.call(new)[:6]] == [Echo().call(old), "Error:", "<data>"]


@pytest.mark.parametrize("out", ["map.json", "map.yaml"])
def test_an_accepted_entry_survives_the_next_run(cli, out):
    twin = SEARCH.model_copy(update={"name": "lookup_customer"})
    files = write("old.json", FIND), write("new.json", SEARCH, twin)
    assert cli("adapt", *files, "--out", out).exit_code == 0
    Path(out).write_text(Path(out).read_text().replace("false", "true", 1))
    assert unteach.adapt(*files, out=out).tools[0].is_applied and read_map(Path(out)).tools[0].accepted


def test_check_fails_on_a_breaking_change_alone(cli):
    roomier = tool(FIND.name, FIND.description, ["query"], query="The words to look for.", limit={"type": "integer"})
    old = write("old.json", FIND)
    assert cli("adapt", old, write("more.json", roomier, PING), "--check").exit_code == 0
    assert cli("adapt", old, write("new.json", SEARCH), "--check").exit_code == 1
    assert not Path("api-map.json").exists()


def openapi(name, operation, field, schemas=None):
    body = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Pet"}}}}
    pet = {"type": "object", "properties": {field: {"type": "string", "description": "What it is called."}}}
    post = {"operationId": operation, "summary": "Add a pet to the shop.", "requestBody": body}
    document = {
        "openapi": "3.0.0",
        "paths": {"/pets": {"post": post}},
        "components": {"schemas": schemas or {"Pet": pet}},
    }
    Path(name).write_text(yaml.safe_dump(document))
    return name


def test_openapi_is_read_through_its_references():
    (entry,) = unteach.adapt(openapi("a.yaml", "addPet", "name"), openapi("b.yaml", "createPet", "pet_name")).tools
    assert (entry.new, entry.status, entry.arguments) == ("createPet", "certain", {"name": "pet_name"})


@pytest.mark.parametrize("reference", ["#/components/schemas/Pet", "other.yaml#/Pet", "#/nowhere"])
def test_a_reference_that_cannot_be_followed_leaves_nothing_certain(reference):
    broken = openapi("b.yaml", "createPet", "", {"Pet": {"$ref": reference}})
    found = unteach.adapt(openapi("a.yaml", "addPet", "name"), broken)
    assert found.warnings and not found.tools[0].is_applied


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("twice.json", '[{"name": "a"}, {"name": "a", "description": "b"}]', "'a'"),
        ("cut.json", '{"tools": [\n{"name": ', "line 2"),
        ("tabs.yaml", "openapi: 3.0.0\npaths:\n\t/a: 1", "line 3"),
        ("code.yaml", "!!python/object/apply:os.getcwd []", "no tools"),
        ("key.yaml", "name: a\nname: b", "appears twice"),
        ("cycle.yaml", "tools: &a [*a]", "refers to itself"),
        ("deep.yaml", "[" * 70 + "]" * 70, "limit of 64"),
        ("many.yaml", "- &a0 [x]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)), "5,000,000 values"),
    ],
)
def test_a_bad_file_is_named(cli, name, text, cause):
    Path(name).write_text(text)
    result = cli("adapt", name, write("new.json", SEARCH))
    assert result.exit_code == 2 and name in result.output and cause in " ".join(result.output.split())


def test_yaml_is_read_with_json_types_and_with_aliases_and_merge_keys():
    text = "a: &x {200: no, on: 2020-01-01}\nb: {<<: *x, on: 1e3}\nc: &x [012, ~, True, '1', !Ref 7]\nd: *x"
    listed = ["012", None, True, "1", "7"]
    objects = {"a": {"200": "no", "on": "2020-01-01"}, "b": {"200": "no", "on": 1_000}}
    assert yaml_value(text, Path("api.yaml")) == objects | {"c": listed, "d": listed}


def search_customers(text: str) -> str:
    """Find a customer by name or e-mail address."""
    return f"found {text}"


def test_a_toolbox_takes_both_forms_and_counts_the_old():
    unteach.adapt(write("old.json", FIND), write("new.json", SEARCH), out="map.json")
    tools = (guard := unteach.Guard(map="map.json")).toolbox([search_customers])
    assert tools.call("find_customer", {"query": "a"}) == tools.call("search_customers", {"text": "a"}) == "found a"
    assert "city" in tools.call("find_customer", {"query": "a", "city": "b"})
    assert "query" in tools.call("search_customers", {"text": "a", "query": "b"})
    assert guard.old_names() == {"find_customer": 1}


@pytest.mark.parametrize("retired", ["find_customer", "search_customers"])
def test_a_retired_tool_is_retired_under_both_names(retired):
    unteach.adapt(write("old.json", FIND), write("new.json", SEARCH), out="map.json")
    unteach.forget(unteach.Tool(retired), record_only=True)
    tools = unteach.Guard(map="map.json").toolbox([search_customers])
    assert tools.schemas() == []
    assert "found" not in tools.call("find_customer", {"query": "a"}) + tools.call("search_customers", {"text": "a"})


def test_a_map_that_no_longer_fits_makes_no_call():
    stale = tool(SEARCH.name, SEARCH.description, words="The words to look for.")
    unteach.adapt(write("old.json", FIND), write("new.json", stale), out="map.json")
    tools = unteach.Guard(map="map.json").toolbox([search_customers])
    assert "no longer fits" in tools.call("find_customer", {"query": "a"})
