import gzip
import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unteach
from support.stores import ILSE, database, excerpts, forget, left_in, scan, snapshot
from unteach.recognition.eraser import RecordEraser
from unteach.values import json_text
from unteach.values.blobs import searchable
from unteach.values.packed import MsgpackObject
from unteach.values.removed import Removed
from unteach.values.search import SubjectSearch
from unteach.values.split_names import joined_in

SEARCH = SubjectSearch([ILSE])
X = "Ilse Müller"


def write(files):
    for name, content in files.items():
        (path := Path("notes") / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def cut(text, **options):
    """What is left of a document, and its passages in doubt."""
    new = (cutter := RecordEraser.of(SEARCH)).document(text, **options)
    return new.rest if isinstance(new, Removed) else new, [doubt.passage for doubt in cutter.doubts]


def read():
    return {str(path.relative_to("notes")): raw.decode() for path, raw in snapshot("notes").items()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"One.\n\n{X} called.\nShe has diabetes.\n\nTwo.\n", "One.\n\nTwo.\n"),
        ("One.\r\n\r\nCall Ilse\r\nMüller.\r\n", "One.\r\n"),
        (f"- a\n- {X}\n  - diabetes\n- b\n  - {X}\n  - c\n", "- a\n- b\n  - c\n"),
        (f"# People\n\n## {X} (VIP)\n\nDiabetes.\n\n### More\n\nRest.\n\n## Bob\n\nTea.", "# People\n\n## Bob\n\nTea."),
        (f"# Bob and {X}\n\nTea.\n", "# Bob and [removed]\n\nTea.\n"),
        (f"## Bob\n\nTea.\n\n## {X} - Health\n\nDiabetes.\n", "## Bob\n\nTea.\n"),
        (f"| day | {X} | Bob |\n|---|---|---|\n| 1 | ill | tea |\n", "| day | Bob |\n|---|---|\n| 1 | tea |\n"),
        (f"user: Hi\nuser: {X}\nassistant: Ok\n", "user: Hi\nassistant: Ok\n"),
        (f"INFO up\nINFO {X} in\nWARN slow\n\n", "INFO up\nWARN slow\n\n"),
        (f"Bob likes tea.\n{X} is ill.\n", "Bob likes tea.\n"),
        (
            "level=info msg=started-the-server-on-time\n" * 2 + f"level=info who={X}\n",
            "level=info msg=started-the-server-on-time\n" * 2,
        ),
        (f"{X} called about her results, which show\nthat she has diabetes.\n", ""),
        ("First name: Ilse\nLast name: Müller\nIll: yes\n\nTea.\n", "Tea.\n"),
        (f"**{X}:**\n\n- diabetes\n\nTea.\n", "Tea.\n"),
        (f"**{X}**\n- diabetes\n- 81000\n\nTea.\n", "Tea.\n"),
        (f"{X}\n- diabetes\n- 81000\n\nTea.\n", "Tea.\n"),
        (f"**Bob**\n- tea\n\n**{X}**\n\n- diabetes\n- 81000\n\n**Al**\nRows.\n", "**Bob**\n- tea\n\n**Al**\nRows.\n"),
        (f"**Bob**\n- tea\n**{X}**\n- diabetes\n- 81000\n**Al**\n- rows\n", "**Bob**\n- tea\n**Al**\n- rows\n"),
        (f"1. {X}\n**Diabetic**\nTakes insulin.\n2. Bob\n", "2. Bob\n"),
        (f"- Name: Bob\n  Sent by {X}\n- Phone: 555\n", "- Name: Bob\n- Phone: 555\n"),
        (f"- {X}\n**Diagnosis: diabetes**\n- Bob\n", "- Bob\n"),
        (f"- Name: Bob\n- In need\n- Name: {X}\n- Allergy: nuts\n", "- Name: Bob\n- In need\n"),
        ("- First name: Ilse\n- Last name: Müller\n- Ill: yes\n\nTea.\n", "Tea.\n"),
        (f"Call {X}\n- tea\n\nChess.\n", "- tea\n\nChess.\n"),
        (f"- Name: {X}\n- Ill: yes\n  - diabetes\n- Name: Bob\n- Ill: no\n", "- Name: Bob\n- Ill: no\n"),
        (f"- **Name:** {X}\n- **Ill:** yes\n- Buy tea\n", "- Buy tea\n"),
        (f"- Name: Bob\n- Contact: {X}\n- Ill: no\n", "- Name: Bob\n- Ill: no\n"),
        (f"- Id: 1\n- Name: {X}\n- Id: 2\n- Name: Bob\n", "- Id: 2\n- Name: Bob\n"),
        (f"| a | b |\n|---|---|\n| {X} | diabetes |\n| Bob | tea |\n", "| a | b |\n|---|---|\n| Bob | tea |\n"),
        (f"{X} called.\n\nI. Müller owes 6.\n\nBob owes 2.", "Bob owes 2."),
        (f'{X} said: "I moved. It was hard."\n\n"I am better now."\n\nBob rows.', "Bob rows."),
        (f"{X} fell.\n\nThe 70-year-old has gout.\n\nBob rows.", "Bob rows."),
        (f"Likes tea\n{X} called\nShe has diabetes\nPlays chess\n", "Likes tea\nPlays chess\n"),
        (f"Name: {X}\nCondition: diabetes\n\nName: Bob\nDrink: tea\n", "Name: Bob\nDrink: tea\n"),
        (f"---\ntopic: tea\nname: {X}\n---\nTea.\n", ""),
    ],
)
def test_the_block_that_holds_a_match_goes_and_nothing_else(text, expected):
    assert cut(text, is_markdown=True) == (expected, [])


@pytest.mark.parametrize(
    ("text", "expected", "doubted"),
    [
        (f"**Bob**\n\n**{X}**\nIll.\n\n**Al** (sales)\nRows.\n", "**Bob**\n\nIll.\n\n**Al** (sales)\nRows.\n", "Ill."),
        (f"Notes by:\n\n**{X}**\n\n- Bob ships\n", "Notes by:\n\n- Bob ships\n", "Bob ships"),
        (f"## Chair\n\n**{X}**\n\n1. Bob ships\n", "## Chair\n\n1. Bob ships\n", "Bob ships"),
        (f"Present:\nBob\n{X}\n- Bob ships\n", "Present:\nBob\n- Bob ships\n", "Bob ships"),
        (f"Thanks.\n\n**{X}**\n\nTea.\n", "Thanks.\n\nTea.\n", "Tea."),
        (f"```\n{X}\n\ndiabetes\n```\n\nTea.\n", "```\n\ndiabetes\n```\n\nTea.\n", "diabetes"),
        (f"---\nguest: {X}\n---\nTea.\n", "---\n---\nTea.\n", "Tea."),
        (f"{X} rief an. Sie hat Diabetes.", "Sie hat Diabetes.", "Sie hat Diabetes."),
        (f"{X} called.\n\nTea is hot. She has gout.", "Tea is hot. She has gout.", "She has gout."),
        (
            f"Bob: Hi.\nCarl: {X} called.\nIt is diabetes.\nBob: Bye.\n",
            "Bob: Hi.\nCarl:\nIt is diabetes.\nBob: Bye.\n",
            "It is diabetes.",
        ),
    ],
)
def test_what_follows_a_name_and_may_be_theirs_is_kept_in_doubt(text, expected, doubted):
    assert cut(text, is_markdown=True) == (expected, [doubted])


PIECES = st.sampled_from(
    ["\n", "\n\n", "\r\n", "\r", "- ", "  ", "# ", "> ", "```", "|", "---", "Bob: ", "Ilse", "Müller", X, "tea"]
)


@given(st.lists(PIECES, max_size=30).map("".join))
def test_a_cut_document_has_no_match_and_only_lines_that_it_had(text):
    left, _ = cut(text)
    assert not SEARCH.find(left)
    assert all("[removed]" in line or "|" in line for line in set(left.splitlines()) - set(text.splitlines()))
    assert SEARCH.find(text) or left == text


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"text": f"{X} has diabetes", "tags": ["health"]}, None),
        ({"name": X, "condition": "diabetes"}, None),
        ({"first_name": "Ilse", "age": 3, "last_name": "Müller"}, None),
        ({"name": "Ilse", "condition": "diabetes", "surname": "Müller"}, None),
        ({"Name": "Müller", "Vorname": "Ilse"}, None),
        ({"fname": "Ilse", "lname": "Müller"}, None),
        ({"prénom": "Ilse", "nom": "Müller"}, None),
        ({"patientFirstName": "Ilse", "patientLastName": "Müller", "condition": "diabetes"}, None),
        (
            {"name": "Bob", "kin_first_name": "Ilse", "kin_last_name": "Müller"},
            {"name": "Bob", "kin_first_name": "", "kin_last_name": ""},
        ),
        (KIN := {"first_name": "Ilse", "last_name": "Roth", "kin_first_name": "Al", "kin_last_name": "Müller"}, KIN),
        ({"customer_message": f"How is {X}?", "reply": "She has diabetes."}, None),
        ({"owner": [X], "editor": ["Bob"]}, {"owner": [], "editor": ["Bob"]}),
        ({"person": [X, "Al"], "place": ["Graz", "Bonn"]}, {"person": ["", "Al"], "place": ["Graz", "Bonn"]}),
        (
            {"a": [1, 2], "b": [3, 4], "history": [["human", X], ["ai", "ok"], ["human", "Tea?"], ["ai", "Yes."]]},
            {"a": [1, 2], "b": [3, 4], "history": [["human", "Tea?"], ["ai", "Yes."]]},
        ),
        ({"first_name": "Ilse", "groups": [{"name": "Sales"}] * 50, "last_name": "Müller"}, None),
        (
            {"patient_name": "Tim Ray", "guest_first_name": "Ilse", "guest_last_name": "Müller"},
            {"patient_name": "Tim Ray", "guest_first_name": "", "guest_last_name": ""},
        ),
        (
            {"vendor": "Acme", "contact_first_name": "Ilse", "contact_last_name": "Müller"},
            {"vendor": "Acme", "contact_first_name": "", "contact_last_name": ""},
        ),
        ({"name": ["Ilse", "Bob"], "surname": ["Müller", "Ray"]}, {"name": ["Bob"], "surname": ["Ray"]}),
        ({"fname": ["Bob", "Ilse"], "lname": ["Ray", "Müller"]}, {"fname": ["Bob"], "lname": ["Ray"]}),
        (
            {"fname": {"0": "Bob", "1": "Ilse"}, "lname": {"0": None, "1": "Müller"}},
            {"fname": {"0": "Bob"}, "lname": {"0": None}},
        ),
        (
            {"user_id": "u-bob", "contact": [X, "Al"], "hobbies": ["tea", "go"]},
            {"user_id": "u-bob", "contact": ["", "Al"], "hobbies": ["tea", "go"]},
        ),
        (
            {"of": "notes", "a": [1, 2], "b": [3, 4], "meta": [{"user_id": "u-ilse"}, {"user_id": "u-bob"}]},
            {"of": "notes", "a": [1, 2], "b": [3, 4], "meta": [{}, {"user_id": "u-bob"}]},
        ),
        ({"name": ["Bob", X, "Al"], "ill": ["flu", "diabetes", "no"]}, {"name": ["Bob", "Al"], "ill": ["flu", "no"]}),
        ({"name": ["Bob", "Al"], "contact": [X, "Cy"]}, {"name": ["Bob", "Al"], "contact": ["", "Cy"]}),
        ({"name": {"0": X, "1": "Al"}, "ill": {"0": "diabetes", "1": "no"}}, {"name": {"1": "Al"}, "ill": {"1": "no"}}),
        (
            {"ids": ["a", "b"], "documents": ["Diabetes", "Tea"], "metadatas": [{"user_id": "u-ilse"}, {}]},
            {"ids": ["b"], "documents": ["Tea"], "metadatas": [{}]},
        ),
        ({"friends": [X, "Al"], "hobbies": ["tea", "go"]}, {"friends": ["", "Al"], "hobbies": ["tea", "go"]}),
        ({"email": "ilse@example.org", "condition": "diabetes"}, None),
        ({"text": "Has diabetes", "metadata": {"user_id": "u-ilse"}}, None),
        ({"speaker": X, "text": "I have diabetes"}, None),
        ([f"{X} has diabetes", "D1:3"], None),
        ({"name": {"first": "Ilse", "last": "Müller"}, "condition": "diabetes"}, None),
        ({"user": {"id": "u-ilse"}, "condition": "diabetes"}, None),
        ({"text": "Has diabetes", "metadata": {"source": "patients/Ilse_Müller.pdf"}}, None),
        ({"author": X, "members": [{"name": "Bob"}]}, {"author": "", "members": [{"name": "Bob"}]}),
        ({"title": "T", "author": "Bob", "body": f"Tea.\n\n{X}"}, {"title": "T", "author": "Bob", "body": "Tea."}),
        ({"name": "Bob", "contact": X}, {"name": "Bob", "contact": ""}),
        ({"name": "Bob", "contact": {"name": X, "ill": True}}, {"name": "Bob", "contact": {}}),
        ({"name": X, "contact": "Bob"}, None),
        ({"client_name": X, "condition": "diabetes"}, None),
        ({"name": "Bob", "note": f"Knows {X}"}, {"name": "Bob", "note": ""}),
        ({"diet": "vegan", "friend": X}, {"diet": "vegan", "friend": ""}),
        ({"friends": [X, "Carl"], X: "diabetes"}, {"friends": ["Carl"]}),
        ({"u-ilse": ["diabetes"], "u-bob": ["tea"]}, {"u-bob": ["tea"]}),
        (
            {"text": "Tea", "metadata": {"user_id": "u-bob", "source": f"Bob and {X}.pdf"}},
            {"text": "Tea", "metadata": {"user_id": "u-bob", "source": ""}},
        ),
        (
            {"title": X, "turns": [{"role": "user", "content": "Hi"}]},
            {"title": "", "turns": [{"role": "user", "content": "Hi"}]},
        ),
        ({"text": "The code is u-ilse"}, {"text": "The code is u-ilse"}),
    ],
)
def test_a_record_goes_if_it_is_about_the_subject_and_is_edited_if_it_is_anothers(value, expected):
    write({"m.json": json.dumps(["kept", value])})
    assert forget("notes").verdict == "forgotten"
    assert json.loads(read()["m.json"]) == ["kept", *([expected] if expected else [])]


@pytest.mark.parametrize(
    ("field", "text", "rest"),
    [
        ("delivery_note", f"Leave with {X}", {"item": "kettle"}),
        ("gift_message", f"For {X}", {"item": "kettle"}),
        ("note", f"Knows {X}", {"hobby": "tea"}),
        ("clinical_note", f"{X} came in.", {"diagnosis": "diabetes"}),
        ("clinical_note", f"{X} came in.", {"diagnosis": "diabetes", "drug": "insulin"}),
    ],
)
def test_the_rest_of_a_record_that_nobody_owns_is_an_open_item(field, text, rest):
    write({"m.json": json.dumps(["kept", {field: text} | rest])})
    report = forget("notes", reveal=True)
    assert json.loads(read()["m.json"]) == ["kept", {field: ""} | rest]
    assert report.verdict == "inconclusive"
    assert [(item.kind, item.excerpt) for item in report.open_items] == [("text", "\n".join(rest.values()))]


def test_the_block_after_one_that_is_only_the_name_is_an_open_item():
    blocks = [{"type": "text", "text": text} for text in (X, "diabetes")]
    write({"m.json": json.dumps([{"role": "user", "content": blocks}])})
    assert [item.excerpt for item in forget("notes", reveal=True).open_items] == ["diabetes"]


KEYS = st.sampled_from(["text", "name", "role", "id", "metadata", "summary", "tool_call_id", "tool_calls", "other", X])
LEAVES = st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.sampled_from([X, "user", f"Tea.\n\n{X}"])
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4))


@given(VALUES)
def test_a_match_goes_or_is_an_open_record_and_a_value_without_any_is_untouched(value):
    new = (eraser := RecordEraser.of(SEARCH)).value(value)
    is_open = any(not doubt.passage for doubt in eraser.doubts)
    assert is_open or not SEARCH.find(searchable(new.rest if isinstance(new, Removed) else new))
    assert SEARCH.find(searchable(value)) or new is value


@given(VALUES, st.sampled_from([None, 1, 4, "\t"]), st.booleans())
def test_json_is_written_back_as_it_was(value, indent, escaped):
    text = json.dumps([value, 1], indent=indent, ensure_ascii=escaped)[:-1].replace(" 1", " 1.10") + "]\n"
    assert json.loads(json_text.write_like(json_text.parse(text), text)) == json.loads(text)
    assert json_text.write_like(json_text.parse(text), text).count("1.10") == text.count("1.10")


def test_the_halves_of_many_names_are_not_joined_each_with_each():
    people = [{"first_name": f"F{n}", "last_name": f"L{n}", "full_name": "-"} for n in range(500)]
    joined = joined_in(json.dumps([{"first_name": "Al"}, *people])).split("\n\n")
    assert {f"F{n} L{n}" for n in range(500)} <= set(joined) and len(joined) < 2_500


def test_a_librarys_objects_are_dropped_from_their_list_and_never_emptied():
    theirs, kept = (MsgpackObject(5, ["documents", "Document"], {"page_content": text}, []) for text in (X, "Tea"))
    assert RecordEraser.of(SEARCH).value({"docs": [theirs, kept], "scores": [0.9, 0.5]})["docs"] == [kept]


def test_a_folder():
    lines = [{"role": "user", "content": text} for text in ("Hi.", f"{X} has diabetes.", "Bye.")]
    kept = {"tea.md": "Tea.\r\n", "broken.json": "{", "ilse.md": "Another Ilse.\n"}
    write(
        kept
        | {
            "chat.jsonl": "".join(json.dumps(line) + "\n" for line in lines)
            + '{"user_id": "u-ilse", "text": "diabetes"}',
            "people/ilse-muller.md": "Has diabetes.",
            "u-ilse/photo.bin": bytes(range(256)),
            "front.md": "---\nuser_id: u-ilse\n---\nHas diabetes.\n",
            "single.txt": f"{X} has diabetes.\n",
            "bob-and-ilse-muller.md": "Chess.\n",
            "diary.md.bak": f"\ufeffTea.\r\n\r\n{X} has diabetes.\r\n",
            "list.csv": f'who;what\r\n{X};"diabetes\r\nagain"\r\nBob;tea\r\n'.replace("who", "name"),
        }
    )
    database("CREATE TABLE t (text); INSERT INTO t VALUES ('Ilse Müller')", "notes/inner")
    Path("notes/chat.jsonl").chmod(0o640)
    before = snapshot("notes")
    assert excerpts(scan("notes", reveal=True).review, "review") == ["Another Ilse."]
    assert snapshot("notes") == before
    assert forget("notes").verdict == "forgotten"
    assert not left_in(".") and not left_in(".", "muller")
    Path("notes/inner").unlink()
    assert read() == kept | {
        "chat.jsonl": "".join(json.dumps(line) + "\n" for line in lines[::2]),
        "bob-and-removed.md": "Chess.\n",
        "diary.md.bak": "\ufeffTea.\r\n",
        "list.csv": "name;what\r\nBob;tea\r\n",
    }
    assert (Path("notes/chat.jsonl").stat().st_mode & 0o777, Path("notes/u-ilse").exists()) == (0o640, False)


@pytest.mark.parametrize(
    ("name", "before", "row"),
    [
        ("a.jsonl", '{"text": "tea"}\r', f'{{"text": "{X}"}}\r'),
        ("a.csv", "People,\rwho,what\rBob,tea\r", f"{X},diabetes\r"),
        ("a.csv", "Nachname;Ort;Vorname\nRoth;Bonn;Ilse\n", "Müller;Graz;Ilse\n"),
        ("a.csv", "Name,Surname,City\nIlse,Roth,Bonn\n", "Ilse,Müller,Graz\n"),
        ("a.csv", "Staff Name,Salary\nBob,1\n", f"{X},81000\n"),
        ("a.csv", "name,first_name,ill\nBob Ray,Bob,no\n", f"{X},Ilse,diabetes\n"),
        ("a.csv", "Nachname,Vorname,Email\nRay,B.,\n", "Müller,I.,ilse@example.org\n"),
        ("a.csv", "Nom,Salaire\nBob,1\n", f"{X},81000\n"),
        ("a.csv", "Mitarbeiter Vorname,Mitarbeiter Nachname,Lohn\nIlse,Roth,1\n", "Ilse,Müller,81000\n"),
        ("a.csv", "sep=;\nwhen;when;name\n1;2;Bob\n", f"diabetes;2;{X}\n"),
    ],
)
def test_rows_are_cut_from_files_as_people_save_them(name, before, row):
    write({name: before + row})
    assert forget("notes").verdict == "forgotten"
    assert read() == {name: before}


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "gzip"])
def test_a_file_keeps_its_encoding(encoding):
    text = f"Café au lait.\n\n{X} has diabetes.\n"
    write({"a.txt": gzip.compress(text.encode()) if encoding == "gzip" else text.encode(encoding)})
    assert forget("notes/a.txt").verdict == "forgotten"
    raw = Path("notes/a.txt").read_bytes()
    assert (gzip.decompress(raw).decode() if encoding == "gzip" else raw.decode(encoding)) == "Café au lait.\n"


@pytest.mark.parametrize(
    ("name", "content", "cause", "verdict"),
    [
        ("a.json", f'[\n"{X}",\n', "not valid JSON at line 3", "leaks"),
        ("a.yaml", f"who: {X}", "cannot be edited safely", "inconclusive"),
        ("b.yaml", "- user_id: u-ilse\n  ill: true", "cannot be edited safely", "inconclusive"),
        ("a.pdf", b"%PDF-" + bytes(range(256)), "a PDF, which cannot be read", "inconclusive"),
    ],
    ids=range(4),
)
def test_a_file_that_cannot_be_edited_safely_is_left_as_an_open_item(name, content, cause, verdict):
    write({name: content})
    before = snapshot("notes")
    report = forget("notes")
    [item] = report.open_items
    assert (report.verdict, item.kind, item.where, cause in item.why) == (verdict, "unread", f"notes: {name}", True)
    assert snapshot("notes") == before


def test_a_file_that_is_being_written_is_named_and_left():
    write({"held.md": f"Tea.\n\n{X}"})
    before = snapshot("notes")
    with Path("notes/held.md").open("a"), pytest.raises(unteach.UnfinishedError, match=r"held\.md .*open for writing"):
        forget("notes")
    assert snapshot("notes") == before


@pytest.mark.parametrize("way", ["symlink", "hard link", "git"])
def test_a_copy_that_is_out_of_reach_makes_the_verdict_inconclusive(way):
    write({"a.md": f"Tea.\n\n{X}", **({".git/HEAD": "ref"} if way == "git" else {})})
    if way == "hard link":
        os.link("notes/a.md", "outside.md")
    else:
        Path("outside.md").write_text(f"Tea.\n\n{X}")
    if way == "symlink":
        Path("notes/link.md").symlink_to(Path("outside.md").absolute())
    assert forget("notes").verdict == "inconclusive"
    assert X in Path("outside.md").read_text()


def test_a_number_is_a_users_folder_only_under_users_and_a_title_may_add_a_topic():
    kept = {"journal/03/17.md": "Tea.", "tickets/17/a.md": "Tea."}
    write(kept | {"users/17/hiv-test.md": "Ill.", "users/17.chat.jsonl": "{}", f"{X} - medical.md": "Ill."})
    assert forget("notes", subject=unteach.Subject(X, user_ids=17)).verdict == "forgotten"
    assert read() == kept and not left_in(".unteach", "hiv")


@pytest.mark.parametrize("store", ["notes/u-ilse", "notes/ilse-muller.md", "notes/inner"])
def test_a_whole_store_that_is_named_after_the_subject_is_never_forgotten(store):
    write({"u-ilse/a.md": "Ill.", "ilse-muller.md": "Ill.", "inner/a.md": "Tea."})
    database("CREATE TABLE t (text)", "notes/inner/ilse-muller.db")
    report = forget(store)
    assert (report.verdict, "named after the subject" in report.reasons[1]) == ("inconclusive", True)


def test_dashes_between_cards_do_not_make_one_the_heading_of_the_next():
    assert cut(f"Name: {X}\n---\nName: Bob\nAt: Elm\n", is_markdown=True) == ("---\nName: Bob\nAt: Elm\n", [])
    assert cut(f"{X}\n---\nHas diabetes.\n\nBob\n---\nRows.\n", is_markdown=True) == ("Bob\n---\nRows.\n", [])


def test_the_instructions_are_edited_as_a_document():
    Path("system.md").write_text(f"Be kind.\n\n- {X} gets a discount.\n- Bob does not.\n")
    agent = unteach.Agent(instructions="system.md")
    assert [finding.channel for finding in unteach.scan(ILSE, agent).findings] == ["prompts"]
    assert unteach.forget(ILSE, agent).verdict == "forgotten"
    assert Path("system.md").read_text() == "Be kind.\n\n- Bob does not.\n"


def test_a_store_of_the_users_own():
    class Shelf:
        purged = False

        def __init__(self):
            self.rows = {
                1: ("Has diabetes.", "u-ilse"),
                2: ({"likes": ["tea", X]}, "u-bob"),
                3: (f"{X} called.", None),
                4: ("Tea.", None),
            }

        def records(self):
            return [unteach.StoreRecord(key, *row) for key, row in self.rows.items()]

        def change(self, delete, replace):
            self.rows = {
                key: (replace.get(key, value), owner) for key, (value, owner) in self.rows.items() if key not in delete
            }

        def purge(self):
            self.purged = True

    class Deaf(Shelf):
        def change(self, delete, replace):
            pass

    assert forget(unteach.Memory(store=(shelf := Shelf()))).verdict == "forgotten"
    assert (shelf.rows, shelf.purged) == ({2: ({"likes": ["tea"]}, "u-bob"), 4: ("Tea.", None)}, True)
    with pytest.raises(unteach.UnfinishedError, match="did not change as planned"):
        forget(unteach.Memory(store=Deaf()))
