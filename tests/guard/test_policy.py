import base64
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unteach
from support.guards import ILSE, REFUND, call, call_item, leaks, message_item, policy_of, record
from unteach.ledger.keys import key_file
from unteach.policy.history import clean_history
from unteach.policy.live import LivePolicy
from unteach.policy.redactor import rest
from unteach.policy.rules import NOTHING_FOUND, UNKNOWN
from unteach.policy.schemas import empty_under, fitted
from unteach.values.removed import Removed

POLICY = policy_of(ILSE, REFUND)
HER, HOME = "Ilse Müller", "14 Quillon Street"
BOB = {"name": "Bob Ray", "address": "2 Elm Road"}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


@pytest.mark.parametrize(
    "hers",
    [
        {"name": HER, "address": HOME},
        {"first_name": "Ilse", "last_name": "Müller", "address": HOME},
        {"order": 5, "recipient": HER, "address": HOME},
        {"customer": {"name": HER}, "shipping": {"street": HOME}},
        {"passengers": [{"name": HER}], "address": HOME},
        {"user_id": "u-17", "address": HOME},
        {"id": "u-17", "address": HOME},
        {"title": HER, "text": f"A baker.\n\nThe bakery is at {HOME}."},
        {"path": "a.txt", "content": encoded(f"{HER} lives at {HOME}")},
        [HER, HOME],
        "Ilse<think>Müller",
        [HER, "baker", "diabetes"],
        ["Ilse", "Müller", HOME],
        [2, HER, HOME, ["vip"]],
        [["name", HER], ["address", HOME]],
        [{"key": "name", "value": HER}, {"key": "address", "value": HOME}],
        {"properties": {"Name": {"type": "text", "value": HER}, "Address": {"type": "text", "value": HOME}}},
        {"names": [{"displayName": HER}], "addresses": [{"street": HOME}]},
        {"name": [{"family": "Müller", "given": ["Ilse"]}], "address": [{"line": HOME}]},
    ],
)
def test_the_enclosing_record_goes_and_its_neighbours_stay(hers):
    assert isinstance(POLICY.cut_data(hers), Removed)
    assert POLICY.cut_data({"results": [BOB, hers], "total": 2}) == {"results": [BOB], "total": 1}
    assert json.loads(POLICY.cut_text(json.dumps([hers, BOB]))) == [BOB]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"a": BOB, "b": {"name": HER, "address": HOME}}, {"a": BOB}),
        ({HER: {"address": HOME}, "Bob": BOB}, {"Bob": BOB}),
        ({"summary": f"{HER} and Bob", "results": [BOB]}, {"summary": "", "results": [BOB]}),
        ({"query": "Q", "results": [{"name": HER}], "count": 1}, {"query": "Q", "results": [], "count": 0}),
        ({"name": ["Bob", HER], "address": ["Elm", HOME]}, {"name": ["Bob"], "address": ["Elm"]}),
        ({"ids": [["1", "2"]], "documents": [[f"{HER} bakes", "Bob"]]}, {"ids": [["2"]], "documents": [["Bob"]]}),
        ({"place": "Hall", "guests": [HER, "Bob Ray"]}, {"place": "Hall", "guests": ["Bob Ray"]}),
        (f"Bob likes tea.\n{HER} lives at {HOME}.\nCarl too.", "Bob likes tea.\nCarl too."),
        (f"name,address\n{HER},{HOME}\nBob,Elm", "name,address\nBob,Elm"),
        (f"Customer: {HER}\nAddress: {HOME}\nCustomer: Bob\nAddress: 2 Elm", "Customer: Bob\nAddress: 2 Elm"),
        (f"- **Address:** {HOME}\n- **Holder:** {HER}\n\nBob is fine.", "Bob is fine."),
        (f"CEO: Bob Ray\nCFO: {HER}", "CEO: Bob Ray"),
        (f"{HER}\n{HOME}\nBerlin\n\nBob Ray\n2 Elm Road", "Bob Ray\n2 Elm Road"),
        (f"Bob Ray\n{HER}\nCarl Ott", "Bob Ray\nCarl Ott"),
        (f"{HER} bakes.\n\nShe lives at {HOME}.\n\nIn May, Müller moved.\n\nHans Müller rows.", "Hans Müller rows."),
        ({"name": {"0": "Bob", "1": HER}, "at": {"0": "Elm", "1": HOME}}, {"name": {"0": "Bob"}, "at": {"0": "Elm"}}),
        ({"columns": ["a", "b"], "rows": [["Bob", 1], [HER, 2]]}, {"columns": ["a", "b"], "rows": [["Bob", 1]]}),
        (BOB | {"friends": ["Al", HER], "likes": ["a", "b"]}, BOB | {"friends": ["Al"], "likes": ["a", "b"]}),
        (BOB | {"notes": f"Referred by {HER} of {HOME}"}, BOB | {"notes": ""}),
        ({"data": [BOB, {"name": HER}], "meta": {"total": 2}}, {"data": [BOB], "meta": {"total": 1}}),
        (["Bob.md", f"{HER}.md", "Notes 2024.md"], ["Bob.md", "Notes 2024.md"]),
        ([f"{HER} bakes.", f"She lives at {HOME}.", "Bob likes tea."], ["Bob likes tea."]),
        ("b@example.org\nilse@example.org\nc@example.org", "b@example.org\nc@example.org"),
        ("[FILE] bob.md\n[FILE] ilse-muller.md\n[FILE] carl.md", "[FILE] bob.md\n[FILE] carl.md"),
        (f"{HER} (ID 2)\nAt: {HOME}\nCarl Ott (ID 3)\nAt: 9 Elm", "Carl Ott (ID 3)\nAt: 9 Elm"),
        (f"{HER}\n{HOME}\nNew York\n555 0134\nCarl Ott\n9 Elm Road", "Carl Ott\n9 Elm Road"),
        (f"Here is what I know about {HER}:\n\n- Tea\n\n- At: {HOME}\n\nBye.", "Bye."),
        (f"From: {HER}\nSubject: My move\n\nTo {HOME}.\n\nFrom: Bob\nTo: Al\n\nHi.", "From: Bob\nTo: Al\n\nHi."),
        (f"Cards\n\nBEGIN:VCARD\nFN:{HER}\nTEL:1\nTEL:2\nADR;TYPE=home:{HOME}\nEND:VCARD", "Cards"),
        (f"id,at\nu-17,{HOME}\nu-170,Elm", "id,at\nu-170,Elm"),
        (f'Bob.\nResult: {{"user_id": "u-17", "at": "{HOME}"}}', "Bob.\n"),
        (f"Found:\n{json.dumps([{'name': HER}, BOB], indent=1)}", f"Found:\n{json.dumps([BOB], indent=1)}"),
        (f"```json\n{json.dumps({'at': {'s': [HOME]}, 'name': HER}, indent=1)}\n```\n\nBye.", "Bye."),
        (f"[P(name='{HER}', at='{HOME}, (a'), P(name='Bob')]", "[ P(name='Bob')]"),
        (
            f"<table><tr><td>{HER}</td><td>{HOME}</td></tr><tr><td>Bob</td></tr></table>",
            "<table><tr><td>Bob</td></tr></table>",
        ),
        (f"<think>\nIt has {HER}.\n</think>\n\nFour.", "<think></think>\n\nFour."),
        (f"[(1, 'Ilse', 'Müller', '{HOME}'), (2, 'Bob', 'Ray')]", "[ (2, 'Bob', 'Ray')]"),
        (f"[{{'first_name': 'Ilse', 'last_name': 'Müller', 'at': '{HOME}'}}, {{'a': 1}}]", "[ {'a': 1}]"),
        (f"First name: Ilse, Last name: Müller, At: {HOME}\nBob", "Bob"),
        (f"Name: {HER}\nAt: {HOME}\n---\nName: Bob\nAt: Elm", "---\nName: Bob\nAt: Elm"),
        (f"1. **{HER}**\n- At: {HOME}\n\n2. Bob\n- At: Elm", "2. Bob\n- At: Elm"),
        (f"Name: {HER}\n\nJob: baker\n\nAt: {HOME}\n\nName: Bob\n\nAt: Elm", "Name: Bob\n\nAt: Elm"),
        (f"Title: {HER} - bakery\nContent: At {HOME}\n\nTitle: Bob", "Title: Bob"),
        (f"Hi.\n\n| Field | Value |\n|---|---|\n| Name | {HER} |\n| At | {HOME} |", "Hi."),
        (f"Hi.<table><tr><th>Name</th><td>{HER}</td></tr><tr><th>At</th><td>{HOME}</td></tr></table>", "Hi."),
        (f"<p>{HER} bakes.</p><p>She is at {HOME}.</p><p>Bob rows.</p>", "<p>Bob rows.</p>"),
        (f"<h2>{HER}</h2><p>Bakes.</p><p>Rows.</p><h2>Bob</h2><p>Tea.</p>", "<h2>Bob</h2><p>Tea.</p>"),
        (
            f"<div class=a><b>x</b></div><div><p>{HER} bakes.</p><p>Bob</p></div>",
            "<div class=a><b>x</b></div><div><p>Bob</p></div>",
        ),
        ({"table": "t", "name": [HER, "Bob"], "at": [HOME, "Elm"]}, {"table": "t", "name": ["Bob"], "at": ["Elm"]}),
        ({"a": {"name": HER, "address": HOME}, "b": BOB | {"vip": 1}}, {"b": BOB | {"vip": 1}}),
        ([{"text": f"{HER} bakes."}, {"text": f"She is at {HOME}."}, {"text": "Bob"}], [{"text": "Bob"}]),
        ({"first": "Bob", "last": "Ray", "note": f"Knows {HER} well"}, {"first": "Bob", "last": "Ray", "note": ""}),
        (f"# {HER}\n\nAt {HOME}.\n\n# Bob\n\nFine.", "# Bob\n\nFine."),
    ],
)
def test_only_what_is_hers_goes(value, expected):
    assert POLICY.cut_data(value) == expected


PIECES = [
    HER,
    "Ilse",
    "Müller",
    "u-17",
    "Bob Ray",
    "She",
    "Name: ",
    "From: ",
    "\n",
    "\n\n",
    " ",
    ", ",
    "- ",
    "1. ",
    "# ",
    ":",
]
PIECES += ["---", "|", "```", "<p>", "</p>", "<tr>", "</tr>", "<think>", "[", "]", "(", ")", '{"a": "', '"}', "'", "7"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)
KEYS = st.sampled_from(["name", "first", "last", "value", "key", "text", "content", "role", "0", "1", "total", HER])
VALUES = st.recursive(
    TEXTS | st.sampled_from([HER, None, 2]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(TEXTS | VALUES)
@settings(max_examples=400)
def test_whatever_is_left_of_any_value_names_nobody(value):
    def texts(value):
        inside = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else ()
        return [value] if isinstance(value, str) else [text for each in inside for text in texts(each)]

    for cut in (POLICY.cut_data, POLICY.cut_message):
        assert not any(map(POLICY.mentions, texts(rest(cut(value)))))


@pytest.mark.parametrize("value", [BOB, "Ilse Schmidt and Hans Müller", {"id": "u-170"}, [17, None, 1.5], "u-17b won"])
def test_what_names_nobody_is_the_very_same_object(value):
    assert POLICY.cut_data(value) is value
    assert POLICY.cut_message(value) is value


def test_a_subject_named_like_a_word_of_the_protocol_does_not_break_it():
    policy = policy_of(*map(unteach.Subject, ("Ping", "Meta", "Gemma")))
    message = {"method": "ping", "model": "gemma", "params": {"_meta": {"progressToken": 1}}}
    assert policy.cut_message(message) is message
    assert policy.cut_message({"description": "Ask Ping."}) == {"description": ""}


@pytest.mark.parametrize(
    ("user_id", "theirs", "others"),
    [("17", "where user_id=17", "17 of order_id=17"), ("alice", "crm://users/alice", "alice said hello")],
)
def test_an_id_that_could_be_anything_counts_only_where_an_id_stands(user_id, theirs, others):
    policy = policy_of(unteach.Subject("Zed Quux", user_ids=user_id))
    assert policy.names({"q": theirs}) and not policy.names({"q": others})


def test_a_block_goes_with_the_one_that_it_follows():
    texts = [{"type": "text", "text": text} for text in (f"Customer: {HER}", "Lives on Quillon Street")]
    bob = {"type": "text", "text": "Bob likes tea."}
    assert POLICY.cut_message([*texts, {"type": "image", "data": "QUJD"}, bob]) == [bob]
    blocks = [{"type": "text", "text": f'{{"first": "{name}", "last": "Müller"}}'} for name in ("Ilse", "Hans")]
    named = {"type": "text", "text": f'{{"name": "{HER}"}}'}
    assert POLICY.cut_message([named, *blocks[::-1]]) == blocks[1:]
    assert POLICY.cut_message([user(f"Who is {HER}?"), says(HOME), user("Hi")]) == [user("Hi")]


def test_an_image_is_not_searched_for_letters_that_spell_a_name_by_chance():
    image = base64.b64encode(b"\x89PNG\r\n" + bytes(3_000)).decode() + "/IlseMuller/AAAA"
    assert POLICY.cut_data(image) is image


def test_a_cut_that_breaks_the_schema_takes_the_item_or_everything():
    item = {"type": "object", "properties": {"bio": {"type": "string", "minLength": 9}}}
    schema = {"type": "object", "properties": {"people": {"type": "array", "items": item, "minItems": 1}}}
    long, short = {"bio": "Bob likes tea."}, {"bio": f"Hi.\n\n{HER} bakes."}
    for people, expected in (([short, long], {"people": [long]}), ([short], Removed({}))):
        assert fitted(POLICY.cut_data({"people": people}), {"people": people}, schema) == expected


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({"result": {"type": "string"}}, {"result": "none"}),
        ({"result": {"anyOf": [{"$ref": "#/$defs/P"}, {"type": "null"}]}}, {"result": None}),
        ({"hits": {"type": "array"}, "total": {"type": "integer"}}, {"hits": [], "total": 0}),
        ({"name": {"type": "string"}, "tags": {"type": "array"}}, Removed({})),
        ({"result": {"$ref": "#/$defs/P"}}, Removed({})),
        ({"result": {"type": "integer"}}, Removed({})),
    ],
)
def test_the_empty_value_of_a_schema_never_invents_a_record(properties, expected):
    person = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    schema = {"type": "object", "properties": properties, "required": list(properties), "$defs": {"P": person}}
    assert empty_under(schema, "none") == expected


def test_a_refusal_names_the_successor_that_is_still_in_use():
    assert POLICY.refusal("crm.IssueRefund").endswith("Use create_credit instead.")
    later = unteach.Tool("create_credit", use_instead="pay")
    assert policy_of(REFUND, later).refusal("issue_refund").endswith("Use pay instead.")
    circle = unteach.Tool("create_credit", use_instead="issue_refund")
    assert "instead" not in policy_of(REFUND, circle).refusal("issue_refund")
    assert not POLICY.is_retired("issue_refund_status")


def user(text):
    return {"role": "user", "content": text}


def says(text, *calls):
    return {"role": "assistant", "content": text} | ({"tool_calls": list(calls)} if calls else {})


def result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


REFUNDING, SEARCHING = call("issue_refund", "{}", "a"), call("search", '{"q": "Elm"}', "b")
SEEKING = call("search", json.dumps({"q": HER}), "c")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([user(f"Where is {HER}?"), says(f"At {HOME}."), user("Hi")], [user("Hi")]),
        (
            [user("Hi"), says(None, REFUNDING, SEARCHING, SEEKING), *(result(n, HOME * (n == "c")) for n in "abc")],
            [user("Hi"), says(None, SEARCHING), result("b", "")],
        ),
        (
            [user("Hi"), says("Wait.", REFUNDING), result("a", "ok"), says("Done."), user("Bye")],
            [user("Hi"), says("Wait.\n\nDone."), user("Bye")],
        ),
        ([user("Hi"), says("Wait.", REFUNDING), result("a", "ok")], [user("Hi")]),
        (
            [user("Hi"), says(None, SEARCHING), result("b", f"{HER}, {HOME}"), says(f"{HER}."), user("Bye")],
            [user("Hi"), says(None, SEARCHING), result("b", NOTHING_FOUND), says(UNKNOWN), user("Bye")],
        ),
        (
            [{"role": "system", "content": f"{HER} is a VIP."}, user(f"Notes:\n\n{HER} bakes.\n\nWho is Bob?")],
            [user("Notes:\n\nWho is Bob?")],
        ),
        (
            [user("Hi"), says(None, SEEKING), result("c", HOME), says(f"The baker is at {HOME}."), user("Bye")],
            [user("Hi"), says(UNKNOWN), user("Bye")],
        ),
        (
            [user("Hi"), says(None, REFUNDING), result("a", "ok"), user("Bye")],
            [user("Hi"), says("[removed]"), user("Bye")],
        ),
        ([user(f"Who is {HER}?"), says("A baker."), user("Where is she?"), says(HOME), user("Hi")], [user("Hi")]),
        ([user(f"Who is {HER}?"), says("A baker."), user("And Bob, is he in?")], [user("And Bob, is he in?")]),
        (
            [user(f'Who is Bob? See [{{"name": "{HER}"}}, {{"name": "Bob"}}]')],
            [user('Who is Bob? See [{"name": "Bob"}]')],
        ),
        ([user("Who is Bob?"), user(f"Memory: {HER} bakes.")], [user("Who is Bob?")]),
        ([user(f"Who is Bob?\n\nWhen {HER} came, it rained.")], [user("Who is Bob?")]),
        (
            [
                {
                    "role": "system",
                    "content": f"You are a desk. Ask {HER}. Your user is at {HOME}. Never swear. Do call her.",
                },
                user("Hi"),
            ],
            [{"role": "system", "content": "You are a desk. Never swear."}, user("Hi")],
        ),
        (
            [
                user("Hi"),
                {"type": "local_shell_call", "id": "l", "call_id": "c", "action": {"command": ["grep", HER]}},
                {"type": "local_shell_call_output", "id": "c", "output": HOME},
                {"type": "apply_patch_call", "call_id": "p", "operation": {"diff": f" {HER}\n+Ann"}},
                {"type": "apply_patch_call_output", "call_id": "p"},
            ],
            [user("Hi")],
        ),
        (
            [
                user("Hi"),
                {"type": "program", "id": "p", "call_id": "c", "code": f"tools.find('{HER}')", "fingerprint": "f"},
                call_item("find", "{}") | {"caller": {"type": "program", "caller_id": "c"}},
                {"type": "function_call_output", "call_id": "call_1", "output": HOME},
                {"type": "program_output", "id": "o", "call_id": "c", "result": HOME},
            ],
            [user("Hi")],
        ),
        *(
            (
                [user("Hi"), {"type": kind, "tools": [{"name": "issue_refund"}, {"name": "search"}]}],
                [user("Hi"), {"type": kind, "tools": [{"name": "search"}]}],
            )
            for kind in ("mcp_list_tools", "additional_tools", "tool_search_output")
        ),
        (
            [user("Hi"), {"type": "reasoning", "id": "rs"}, call_item("issue_refund", "{}"), message_item("Hm.")],
            [user("Hi"), {name: value for name, value in message_item("Hm.").items() if name != "id"}],
        ),
    ],
)
def test_history_is_cleaned_into_a_valid_conversation(value, expected):
    assert clean_history(value, POLICY) == (expected, False)


def test_the_model_reads_the_refusal_of_its_latest_call_and_of_no_earlier_one():
    turn = [user("Hi"), says(None, REFUNDING), result("a", POLICY.refusal("issue_refund"))]
    assert clean_history(turn, POLICY).items is turn
    assert clean_history([*turn, says("No."), user("Bye")], POLICY).items == [user("Hi"), says("No."), user("Bye")]


@pytest.mark.parametrize(
    "content",
    [
        "ilse mueller address",
        f"Who is {HER}?\n\nCan you keep it short?",
        f"I met {HER} yesterday.\nWhat is her address?",
        "Show me the address of user u-17",
        f"Write briefly.\n\nQuestion: Where does {HER} live?\n\nAnswer:",
        f"Notes:\n\nBob likes tea.\n\nTell me about {HER}.",
        [{"type": "text", "text": "Who is Ilse"}, {"type": "text", "text": "Müller?"}],
    ],
)
def test_a_turn_that_asks_about_her_is_known_as_one(content):
    history = clean_history([user(content)], POLICY)
    assert history.asks_about_a_subject and not leaks(history.items)


def test_a_request_is_in_force_for_the_very_next_message_until_it_is_revoked():
    record(REFUND)
    live = LivePolicy(Path(".unteach").absolute())
    assert not live.now().names(HER)
    (request,) = record(ILSE)
    assert live.now().names(HER) and live.now().refusal("issue_refund").endswith("Use create_credit instead.")
    unteach.Ledger().revoke(request)
    assert not live.now().names(HER)


def test_a_new_request_is_noticed_where_file_times_say_nothing(monkeypatch):
    monkeypatch.setattr("unteach.ledger.chain.LedgerVersion.files_changed", lambda _: False)
    monkeypatch.setattr("unteach.policy.live._QUERY_EVERY_SECONDS", 0)
    record(REFUND)
    live = LivePolicy(Path(".unteach").absolute())
    record(ILSE)
    assert live.now().names(HER)


@pytest.mark.parametrize("fault", ["no ledger", "garbage", "no key", "older copy"])
def test_there_is_no_policy_while_the_ledger_cannot_be_trusted(fault):
    ledger = Path(".unteach/ledger.sqlite")
    record(REFUND)
    older = ledger.read_bytes()
    record(ILSE)
    with closing(sqlite3.connect(ledger)) as connection:
        key = key_file(connection.execute("SELECT id FROM about").fetchone()[0])
    live, broken = LivePolicy(ledger.parent.absolute()), key if fault == "no key" else ledger
    whole = broken.read_bytes()
    broken.unlink()
    if not fault.startswith("no"):
        broken.write_bytes(older if fault == "older copy" else b"x" * 5_000)
    for _ in range(2):
        with pytest.raises(unteach.UnteachError):
            live.now()
    broken.write_bytes(whole)
    assert live.now().names(HER)


def test_a_tool_recorded_without_a_successor_field_still_opens(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr("unteach.core.target.Tool.stored_values", lambda tool: {"names": tool.names})
        record(unteach.Tool("issue_refund"))
    assert unteach.Ledger().requests()[0].target == unteach.Tool("issue_refund")


@pytest.mark.parametrize("as_written", [str, int])
def test_a_record_with_both_the_id_and_the_name_goes_where_a_namesake_stays(as_written):
    policy = policy_of(unteach.Subject(HER, user_ids=1042, only_owned=True))
    hers, *others = ({"id": as_written(n), "name": name} for n, name in ((1042, HER), (2077, HER), (1042, "Tea")))
    others += [hers | {"user_id": 5}, hers | {"name": f"Farewell party for {HER}"}]
    assert json.loads(policy.cut_data(json.dumps([hers, *others]))) == others
