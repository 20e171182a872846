"""What only looks like a rename is left to a person, and what that person decides stays."""

import json
from pathlib import Path

import pytest

import unteach
from support.apis import FIND, SEARCH, mapped, tool, write
from support.chats import calls, chat, result, says, user, write_chats
from unteach.agent.toolbox import SimulatedToolbox
from unteach.core.api_map import ArgumentSplit, ToolMapping
from unteach.data.api_files import read_map
from unteach.jobs.evolve import EvolveTasks
from unteach.policy.translating import UntranslatableError, forward

TEXT, FLAG = {"type": "string"}, {"type": "boolean", "description": "Optional flag"}
PLACE = {"type": "object", "properties": {"city": TEXT}}
ACTION = {"type": "string", "enum": ["delete", "freeze"]}


def same(**fields):
    return tool("act", "Does the work.", [], **fields)


def nested(unit):
    return {"type": "object", "properties": {"wait": {"type": "integer", "description": f"In {unit}."}}}


LOOKALIKES = {
    "two objects fit": (same(city=TEXT), same(options=PLACE, settings=PLACE)),
    "the object negates": (same(city=TEXT), same(exclude=PLACE)),
    "two objects become one": (same(source=PLACE, target=PLACE), same(city=TEXT)),
    "the object is required": (same(city=TEXT), tool("act", "Does the work.", options=PLACE)),
    "one or many": (tool("list_users", "List the users of an account"), tool("get_user", "Get a user of an account")),
    "a sign": (tool("cheaper", "Find goods with price < limit"), tool("dearer", "Find goods with price > limit")),
    "a short description": (same(verbose=FLAG), same(purge=FLAG)),
    "a blind copy": (same(cc="Who else gets the mail."), same(bcc="Who else gets the mail.")),
    "a bare verb": (tool("delete", "Delete a draft note"), tool("manage_account", "Manage an account", action=ACTION)),
    "consent": (same(), tool("act", "Does the work.", accept_charges={"const": True})),
    "a nested unit": (same(limits=nested("seconds")), same(limits=nested("milliseconds"))),
    "another identifier": (same(user="Numeric id"), same(user="Email address")),
    "null": (same(tag={"anyOf": [TEXT, {"type": "null"}]}), same(tag=TEXT)),
    "a default": (same(deep=FLAG | {"default": None}), same(deep=FLAG | {"default": True})),
    "closed": (same(tags={"type": "object"}), same(tags={"type": "object", "additionalProperties": False})),
}


@pytest.mark.parametrize("case", LOOKALIKES)
def test_a_lookalike_is_breaking_and_not_applied(case):
    (entry,) = mapped(*([each] for each in LOOKALIKES[case])).tools
    assert entry.breaking and not entry.is_applied


def test_a_plain_wrapper_is_certain():
    (entry,) = mapped([same(city=TEXT)], [same(options=PLACE)]).tools
    assert entry.is_applied and forward(entry, {"city": "Oslo"}) == {"options": {"city": "Oslo"}}


def operation(name, route="post /a/{x}/{y}", kind="application/json"):
    method, path = route.split()
    body = {"operationId": "act", "requestBody": {"content": {kind: {"schema": PLACE}}}}
    Path(name).write_text(json.dumps({"openapi": "3.1.0", "paths": {path: {method: body}}}))
    return name


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"route": "post /a/{y}/{x}"}, "certain"),
        ({"route": "delete /a/{x}/{y}"}, "review"),
        ({"kind": "multipart/form-data"}, "review"),
    ],
)
def test_a_changed_request_is_breaking_whatever_an_earlier_map_said(change, status):
    unteach.adapt(old := operation("old.json"), operation("new.json", "post /b/{x}/{y}"), out="map.json")
    (entry,) = unteach.adapt(old, operation("new.json", **change), out="map.json").tools
    assert (entry.breaking, entry.status) == (True, status) and "/b/" not in entry.reason


@pytest.mark.parametrize(
    "edit", [{"status": "gone", "new": None}, {"status": "review"}, {"drop": ["page"]}, None], ids=str
)
def test_an_edit_outlives_a_new_description(edit):
    unteach.adapt(old := write("old.json", FIND), write("new.json", SEARCH), out="map.json")
    saved = json.loads(Path("map.json").read_text())
    Path("map.json").write_text(json.dumps(saved | {"tools": [saved["tools"][0] | edit] if edit else []}))
    new = write("new.json", SEARCH.model_copy(update={"description": SEARCH.description.rstrip(".")}))
    for _ in range(2):
        (entry,) = unteach.adapt(old, new, out="map.json").model_dump(mode="json")["tools"]
        assert entry.items() >= (edit or {"status": "review"}).items()


def test_comments_stay_while_the_map_does():
    unteach.adapt(*(files := (write("old.json", FIND), write("new.json", SEARCH))), out="map.yaml")
    Path("map.yaml").write_text(text := "# checked\n" + Path("map.yaml").read_text())
    unteach.adapt(*files, out="map.yaml")
    assert Path("map.yaml").read_text() == text


def users(user: str, action: str = "delete") -> str:
    return f"ran {action}"


def guarded(**entry):
    Path("map.json").write_text(json.dumps({"tools": [{"old": "delete_user", "new": "users"} | entry]}))
    return unteach.Guard(map="map.json").toolbox([users])


@pytest.mark.parametrize("entry", [{}, {"accepted": True, "select": {"action": "delete"}}], ids=["review", "default"])
def test_a_retired_tool_does_not_come_back(entry):
    unteach.forget(unteach.Tool("delete_user"), record_only=True)
    assert "retired" in guarded(**entry).call("users", {"user": "a"})
    assert guarded(status="gone", new=None).call("users", {"user": "a"}) == "ran delete"


def test_a_forbidden_call_does_not_come_back_under_review(cli):
    assert cli("forget", "tool", "delete_user", "--when", "name=root", "--record-only").exit_code == 0
    tools = guarded(arguments={"name": "user"})
    assert "ran" not in tools.call("users", {"user": "root"}) and "ran" in tools.call("users", {"user": "ada"})


def test_swapped_arguments_are_refused():
    tools = guarded(old="users", accepted=True, arguments={"user": "action", "action": "user"})
    assert "each version" in tools.call("users", {"user": "a", "action": "b"})


@pytest.mark.parametrize("name", ["Mary Ann Lee", "Bo  Lee"])
def test_a_text_is_not_split_by_a_guess(name):
    entry = ToolMapping(old="a", new="a", split={"name": ArgumentSplit(into=("first", "last"), separator=" ")})
    assert forward(entry, {"name": " Bo Lee"}) == {"first": "Bo", "last": "Lee"}
    with pytest.raises(UntranslatableError):
        forward(entry, {"name": name})


def test_evolve_practises_nothing_that_is_retired_under_its_new_name():
    unteach.adapt(write("old.json", FIND, same()), write("new.json", SEARCH, same(n=TEXT)), out="map.json")
    unteach.forget(unteach.Tool(SEARCH.name), record_only=True)
    made = [calls(FIND.name, query="a"), calls("act")] * 6
    rows = [
        chat(user(f"task {n}"), call, result("ok"), says("Done."), tools=(FIND, same())) for n, call in enumerate(made)
    ]
    data, changes = write_chats(Path("data.jsonl"), rows), read_map(Path("map.json"))
    tasks = EvolveTasks.read(data, unteach.Agent(), SimulatedToolbox(()), changes, True, 0, Path(".unteach").absolute())
    assert tasks.left_out == 6


def test_evolve_asks_for_the_schemas_that_conversations_lack():
    data = write_chats(Path("data.jsonl"), [chat(user(f"task {n}"), calls("act")) for n in range(6)])
    with pytest.raises(unteach.BadInputError, match="Give their schemas with --tools"):
        EvolveTasks.read(data, unteach.Agent(), SimulatedToolbox(()), None, True, 0, Path(".unteach").absolute())


@pytest.mark.parametrize(("old", "may_be_renamed"), [({"q": TEXT, "page": TEXT}, True), ({}, False)])
def test_a_new_required_argument_may_be_one_that_went(old, may_be_renamed):
    (entry,) = mapped([same(**old)], [tool("act", "Does the work.", query=TEXT)]).tools
    assert "under `fill`" in entry.reason and ("under `arguments`" in entry.reason) == may_be_renamed
