"""Stores laid out as other programs lay them out. `HERS` marks what must go, and `kept` what must stay."""

import re
from pathlib import Path

import pytest
from langgraph.store.sqlite import SqliteStore

import unteach
from support.erasing import BY_ID, BY_NAME, DATABASE, create, erase, json_lines, write
from support.stacks.cast import EMAIL, NAME, USER
from support.stores import left_in

HERS = "modafinil"
FIRST, LAST = NAME.split()
USERS = f"CREATE TABLE users (id INTEGER PRIMARY KEY, name); INSERT INTO users VALUES (1, '{NAME}'), (2, 'Bob Ray');"
OID = {"$oid": "5f0c1e2d3a4b5c6d7e8f9012"}
PHONE = "+44 7700 900123"

FORGOTTEN = {
    "a typed owner": f"""{USERS} CREATE TABLE tokens (id INTEGER PRIMARY KEY, owner_type, owner_id, label);
        INSERT INTO tokens VALUES (1, 'Company', 1, 'kept1'), (2, 'User', 1, '{HERS}')""",
    "a key that two tables name alike": f"""CREATE TABLE patients (subject_id INTEGER PRIMARY KEY, name);
        CREATE TABLE stays (stay_id INTEGER PRIMARY KEY, subject_id, drug);
        INSERT INTO patients VALUES (1, '{NAME}'), (2, 'Bob Ray');
        INSERT INTO stays VALUES (1, 2, 'kept1'), (2, 1, '{HERS}')""",
    "a key within a tenant": f"""CREATE TABLE customers (tenant_id, id, name, PRIMARY KEY (tenant_id, id));
        CREATE TABLE orders (tenant_id, customer_id, item);
        INSERT INTO customers VALUES (1, 7, '{NAME}'), (2, 7, 'Bob Ray');
        INSERT INTO orders VALUES (1, 7, '{HERS}'), (2, 7, 'kept1')""",
    "a shared phone": f"""CREATE TABLE customers (id INTEGER PRIMARY KEY, name, phone, note);
        INSERT INTO customers VALUES (1, '{NAME}', '{PHONE}', '{HERS}'), (2, 'bob ray', '{PHONE}', 'kept1')""",
    "a nurse's readings": f"""CREATE TABLE staff (id INTEGER PRIMARY KEY, name);
        CREATE TABLE vitals (mrn, staff_id, bp);
        INSERT INTO staff VALUES (1, '{NAME}'); INSERT INTO vitals VALUES ('M1', 1, 'kept1')""",
    "keys and values": f"""CREATE TABLE pairs (key PRIMARY KEY, value);
        INSERT INTO pairs VALUES ('user:4:name', '{NAME}'), ('user:4:drug', '{HERS}'), ('user:41:drug', 'kept1')""",
    "a list beside a number": f"""CREATE TABLE people (id INTEGER PRIMARY KEY, name, tags);
        INSERT INTO people VALUES (2, 'Bob Ray', '["100%", "{NAME}", "kept1"]')""",
    "three files of one shop": {
        "customers.csv": f"id,name,email\n1,{NAME},{EMAIL}\n",
        "orders.csv": "id,customer_id\n1,2\n2,1.0\n",
        "order_items.csv": f"id,order_id,sku\n1,1,kept1\n2,2,{HERS}\n",
    },
    "a row of words under a blank line": {
        "a.csv": f"name,referred_by,phone\nBob Ray,kept1,5550101\n\nAnn Poe,Owner,none\nkept2,{NAME},5550102\n",
        "b.csv": f"user_id,role,content\nbob,user,kept3\n\ntom,user,Hello\n{USER},user,20 mg of {HERS}\n",
    },
    "a trace that holds its spans": {
        "t.jsonl": json_lines(
            {"trace_id": "t1a", "output": HERS, "spans": [{"attributes": {"user.id": USER}}, {"input": HERS}]},
            {"trace_id": "t2a", "spans": [{"attributes": {"user.id": "u-2"}}, {"input": "kept1"}]},
        )
    },
    "her name in a ticket's metadata": {
        "t.jsonl": json_lines({"text": HERS, "metadata": {"customer_id": "c-1", "customer_name": NAME}})
    },
    "her payslip": f"""CREATE TABLE employees (id INTEGER PRIMARY KEY, name);
        CREATE TABLE payslips (id INTEGER PRIMARY KEY, employee_id REFERENCES employees, number, gross);
        INSERT INTO employees VALUES (1, '{NAME}'); INSERT INTO payslips VALUES (1, 1, 'P1', '{HERS}')""",
    "her own accounts in her record": {
        "a.jsonl": json_lines({"user_id": USER, "accounts": [{"username": "mt", "site": HERS}]})
    },
    "her phone in another's contact": {
        "Patient.ndjson": json_lines(
            {"id": "p2", "birthDate": "kept1", "contact": [{"name": {"text": NAME}, "telecom": [{"value": HERS}]}]}
        )
    },
    "a customer number": {
        "k.csv": f"Kundennr;Vorname;Nachname\n4711;{FIRST};{LAST}\n",
        "r.csv": f"Rechnung;Kundennr;Ware\n1;4711;{HERS}\n2;4712;kept1\n",
    },
    "a login in an access log": {
        "users.csv": f"id,username,name\n17,mt88,{NAME}\n",
        "access.log": "".join(
            f'10.0.0.1 - {who} [10/Oct/2026:13:55:36 +0000] "GET /{page} HTTP/1.1" 200 17\n'
            for who, page in (("mt88", HERS), ("bobr", "kept1"))
        ),
    },
    "MongoDB": {
        "users.jsonl": json_lines({"_id": OID, "name": NAME}),
        "orders.jsonl": json_lines({"user": OID, "item": HERS}, {"user": {"$oid": "6" * 23 + "a"}, "item": "kept1"}),
    },
    "FHIR": {
        "Patient.ndjson": json_lines({"id": "8f3a-p1", "name": [{"family": LAST, "given": [FIRST]}]}),
        "Condition.ndjson": json_lines(
            {"id": "c1", "subject": {"reference": "Patient/8f3a-p1"}, "code": HERS},
            {"id": "c2", "subject": {"reference": "Patient/8f3a-p2"}, "code": "kept1"},
        ),
    },
    "a worker thread": {
        "app.log": f"2026-11-30 09:00:00 thread=MainThread user={USER} {HERS}\n"
        "2026-11-30 09:00:01 thread=MainThread kept1\n"
    },
    "lines outside any trace": {
        "app.jsonl": json_lines(
            {"trace_id": "0" * 32, "user_id": USER, "msg": HERS}, {"trace_id": "0" * 32, "msg": "kept1"}
        )
    },
    "pandas": {"frame.json": json_lines({"name": {"0": NAME, "1": "kept1"}, "drug": {"0": HERS, "1": "kept2"}})},
    "a stray quote": {"a.tsv": f'id\tname\tnote\n1\t{NAME}\t"{HERS}\n2\tBob Ray\tkept1\n3\tTim Fox\tkept2 15"\n'},
    "a model's name beside rows": {
        "index.json": json_lines(
            {"embedding": "tiny-3", "items": [{"text": f"{NAME} takes {HERS}."}, {"text": "kept1"}]}
        )
    },
    "clauses": {"n.md": f"Bob Ray has kept1; {NAME} takes {HERS}; Tim Fox has kept2.\n"},
    "a doctor in a table": {"n.md": f"| Patient | Doctor | Drug |\n|---|---|---|\n| Bob Ray | {NAME} | kept1 |\n"},
    "a relative in a table": {
        "n.md": f"| First | Last | Drug |\n|---|---|---|\n| {FIRST} | {LAST} | {HERS} |\n| Piet | {LAST} | kept1 |\n"
    },
    "a list of addresses": {"app.log": f"2026-11-30 09:00:00 INFO sent to kept1@example.org, {EMAIL}\n"},
}
OPEN = {
    "a joint account": f"""{USERS} CREATE TABLE accounts (id INTEGER PRIMARY KEY, user_id, iban);
        CREATE TABLE account_holders (account_id, user_id); CREATE TABLE payments (account_id, payee);
        INSERT INTO accounts VALUES (3, 1, 'kept1'); INSERT INTO account_holders VALUES (3, 1), (3, 2);
        INSERT INTO payments VALUES (3, 'kept2')""",
    "an invoice to somebody else": f"""{USERS}
        CREATE TABLE invoices (id INTEGER PRIMARY KEY, customer_name, user_id, item);
        INSERT INTO invoices VALUES (1, 'Anna Berg', 1, 'kept1')""",
    "a dependant": f"""{USERS} CREATE TABLE dependents (id INTEGER PRIMARY KEY, user_id, name, dob);
        INSERT INTO dependents VALUES (1, 1, 'Piet Berg', 'kept1')""",
    "a dependant's claim": f"""{USERS} CREATE TABLE dependents (id INTEGER PRIMARY KEY, user_id, name, dob);
        CREATE TABLE claims (id INTEGER PRIMARY KEY, user_id, dependent_id, drug);
        INSERT INTO dependents VALUES (1, 1, 'Piet Berg', 'kept1');
        INSERT INTO claims VALUES (1, 1, 1, 'kept2'), (2, 1, NULL, '{HERS}')""",
    "a laptop lent to her": f"""CREATE TABLE employees (id INTEGER PRIMARY KEY, name);
        CREATE TABLE assets (id INTEGER PRIMARY KEY, serial, employee_id REFERENCES employees);
        CREATE TABLE leave (id INTEGER PRIMARY KEY, reason, employee_id REFERENCES employees);
        INSERT INTO employees VALUES (1, '{NAME}'); INSERT INTO assets VALUES (1, 'kept1', 1);
        INSERT INTO leave VALUES (1, '{HERS}', 1)""",
    "another's span in her trace": {
        "spans.jsonl": json_lines(
            {"trace_id": "4bf92f3577b34da6", "span_id": "a1", "attributes": {"user.id": USER, "input": HERS}},
            {"trace_id": "4bf92f3577b34da6", "span_id": "a2", "attributes": {"to": "bob@x.org", "input": "kept1"}},
        )
    },
    "another's record inside hers": {
        "a.jsonl": json_lines({"user_id": USER, "rows": [{"user_id": "u-2", "x": "kept1"}]})
    },
    "a key that names two": {"a.json": json_lines({f"Bob Ray & {NAME}": {"rent": "kept1"}})},
    "her login in an inner record": {
        "issues.jsonl": json_lines(
            {"title": "kept1", "user": {"login": "bob"}, "assignee": {"login": "mt", "name": NAME}},
            {"title": "kept2", "user": {"login": "mt"}},
        )
    },
    "her number in a URL": {
        "users.csv": f"id,name,email\n17,{NAME},{EMAIL}\n",
        "spans.jsonl": json_lines({"url": "https://shop.example/users/17/kept1"}),
    },
    "a sentence about somebody else": {"n.md": f"Bob Ray, who was referred by {NAME}, is allergic to kept1.\n"},
    "a pronoun after a stranger": {"n.md": f"{NAME} called.\n\nThe plumber came. He fixed the kept1.\n"},
    "a pronoun after her object": {"n.md": f"Bob Ray likes chess. {NAME} owes him a book. He cycles to kept1.\n"},
    "a pronoun after an object that may be possessive": {"n.md": f"{NAME} wrote to her. She lives in kept1.\n"},
    "a pronoun after an object far on": {"n.md": f"{NAME} lent the book to him. He cycles to kept1.\n"},
    "a pronoun that differs from a possessive": {"n.md": f"{NAME} borrowed his car. She has kept1.\n"},
    "a title among relatives": {"n.md": f"Piet {LAST} came.\n\n{NAME} called.\n\nMr. {LAST} has kept1.\n"},
    "a description before the name": {
        "chunks.jsonl": json_lines(
            *(
                {"source": "a.txt", "chunk": at, "text": text}
                for at, text in enumerate(
                    ["A 40-year-old woman was charged with kept1.", "The road stayed shut.", f"Police named {NAME}."]
                )
            )
        )
    },
    "a relative in a list": {"n.md": f"- {NAME}: {HERS}\n- Ola {LAST}: kept1\n- Mr. {LAST} has kept2\n"},
    "a second table in one file": {
        "a.csv": f"id,name,note\n1,Bob Ray,kept1\n\norder,approved_by,item\n9,{NAME},kept2\n"
    },
    "a map with a key of two": {"a.json": json_lines({f"Bob Ray & {NAME}": {"x": "kept1"}, "Tom Lee": {"x": "2"}})},
    "her customer id beside her name": {
        "orders.jsonl": json_lines({"customer_id": "c-1", "customer_name": NAME}, {"user_id": "c-1", "x": "kept1"})
    },
    "a pronoun after a brand": {"n.md": f"{NAME} is my neighbour. I use Netflix. She has kept1.\n"},
    "a relative's address": {"n.md": f"{NAME} called.\n\nNoted that piet.{LAST.lower()}7@example.org owes kept1.\n"},
    "a pronoun after the weather": {"n.md": f"{NAME} called. It rained on kept1. She takes {HERS}.\n"},
    "a byline": {"books.csv": f"title,author\nkept1,{NAME}\n"},
    "a longer name": {"people.csv": f"id,name,note\n3,Anna {NAME},kept1\n"},
    "more than a name": {"people.csv": f"id,name,note\n3,{NAME}\tsee below,kept1\n"},
    "a junior": {"n.md": f"{NAME} Jr. broke his kept1.\n"},
    "a relative's page": {"n.md": f"# Piet {LAST}\n\nBrother of {NAME}. {LAST} plays kept1.\n"},
    "a firm": {"n.md": f"{NAME} called.\n\n{LAST} & Sons owes kept1.\n"},
    "the next section": {"n.md": f"## Monday\n\n{NAME} called.\n\n## Anna\n\nShe has kept1.\n"},
    "a letter to her": {"l.txt": f"Dear {NAME},\n\nYour test shows kept1.\n"},
    "a letter from her": {"l.txt": f"I have kept1 and need leave.\n\nRegards,\n{NAME}\n"},
    "a form": {"f.txt": f"Patient: {NAME}\n\nThe scan shows kept1.\n"},
    "an answer": {"q.txt": f"Q: Where does {NAME} live?\nA: 14 kept1 street.\n"},
    "a chat export": {"c.txt": f"12/01/2026, 10:02 - {NAME}: Hi. I take\n{HERS}\n12/01/2026, 10:03 - Tim Fox: kept1\n"},
    "her id in a sentence": {"app.log": f"2026-11-30 09:00:00 INFO User {USER} asked for kept1\n"},
    "her ticket in a log": {
        "tickets.jsonl": json_lines({"id": "T-101", "user_id": USER, "text": HERS}),
        "app.log": "2026-11-30 09:00:00 INFO opened T-101: kept1\n",
    },
    "a bare file name": {
        "uploads.jsonl": json_lines({"user_id": USER, "filename": "notes.md"}),
        "team/notes.md": "kept1\n",
    },
    "a namesake's mail": {"m.eml": f"From: {NAME} <doctor@example.net>\nTo: bob@example.org\n\nkept1\n"},
    "a malformed mail": {"m.eml": "From: bob@example.org\nContent-Type: text/plain; charset*\n\nkept1\n"},
}
SUBJECT = unteach.Subject(NAME, [EMAIL])


def erased(store):
    if isinstance(store, str):
        create(store)
    else:
        for name, text in store.items():
            write(name, text)
    report = erase(BY_ID if USER in str(store) else SUBJECT)
    kept = set(re.findall(r"kept\d", str(store)))
    assert {word for word in kept if left_in("state", word)} == kept
    assert not left_in("state", HERS)
    return report


@pytest.mark.parametrize("store", FORGOTTEN.values(), ids=FORGOTTEN)
def test_what_is_hers_goes_and_the_rest_stays(store):
    assert erased(store).verdict == "forgotten"
    assert not left_in("state", NAME)


@pytest.mark.parametrize("store", OPEN.values(), ids=OPEN)
def test_what_may_be_anothers_stays_as_an_open_item(store):
    report = erased(store)
    assert report.verdict == "inconclusive" and report.open_items


def test_a_doubt_about_a_pronoun_lasts_as_long_as_the_pronouns_do():
    chain = " ".join(f"She owes tax for the year {2000 + at}." for at in range(12))
    for item in erased({"n.md": f"{NAME} owes him a book. {chain}\n"}).open_items:
        unteach.Review().erase(item.id)
    assert not left_in("state", "owes tax")


def test_a_word_after_a_possessive_her_does_not_make_it_an_object():
    assert erased({"n.md": f"{NAME} visits her in-laws. She takes {HERS}.\n"}).verdict == "forgotten"


def test_a_joint_account_goes_once_that_is_decided():
    (item,) = erased(OPEN["a joint account"]).open_items
    assert unteach.Review().erase(item.id).verdict == "forgotten"
    assert not left_in(DATABASE, "kept2")


def test_the_other_cells_of_an_edited_row_keep_their_bytes():
    row = '1,"Bob Ray","00123","  said \\"hi\\", left ",{}\r\n'
    path = write("people.csv", "id,name,code,note,more,manager\r\n" + row.format(NAME))
    erase(BY_NAME)
    assert path.read_bytes().decode().endswith(row.format(""))


def test_a_stock_reply_stays_where_it_answers_something_else():
    stock = "The desk has taken note of this."
    said = (("user", f"{NAME} takes {HERS}."), ("assistant", stock), ("user", "My kettle leaks."), ("assistant", stock))
    turns = [{"thread_id": "t-9", "role": role, "content": text} for role, text in said]
    path = write("turns.jsonl", json_lines(*turns))
    assert erase(BY_NAME).verdict == "forgotten"
    assert path.read_text() == json_lines(*turns[2:])


@pytest.mark.parametrize("name", ["'tim fox'", "NULL"])
def test_a_replay_spares_the_next_holder_of_her_number(name):
    create(
        f"CREATE TABLE users (id INTEGER PRIMARY KEY, name, email); INSERT INTO users VALUES (3, '{NAME}', '{EMAIL}')"
    )
    erase(BY_NAME)
    create(f"INSERT INTO users VALUES (3, {name}, 'tim@example.org')")
    unteach.replay(unteach.Agent(memory=Path("state")))
    assert left_in(DATABASE, "tim@example.org")


def test_a_long_document_is_hers_though_it_does_not_open_with_her_name():
    about = [f"In {year}, {LAST} moved house. She took {HERS} there. The flat was small." for year in range(1940, 2020)]
    texts = ["The early years were hard.", f"{NAME} grew up by the sea.", *about]
    chunks = [{"source": "doc-1.txt", "chunk": number, "text": text} for number, text in enumerate(texts)]
    other = {"source": "doc-2.txt", "chunk": 0, "text": "The flat was small."}
    path = write("chunks.jsonl", json_lines(*chunks, other))
    assert erase(BY_NAME).verdict == "forgotten"
    assert path.read_text() == json_lines(other)


def test_namesakes_in_a_file_without_keys_are_told_apart_by_any_column():
    path = write("leads.csv", f"name,city\n{NAME},Leeds\n{NAME},York\n")
    with pytest.raises(unteach.UnteachError, match="any column"):
        erase(BY_NAME)
    report = erase(unteach.Subject(NAME, user_ids=["leads.city=York"]))
    assert path.read_text() == f"name,city\n{NAME},Leeds\n"
    assert "mistyped" not in str(report.reasons)


def test_a_check_constraint_on_her_emptied_row_says_what_to_do():
    create(f"""CREATE TABLE users (id INTEGER PRIMARY KEY, name, email NOT NULL CHECK (email LIKE '%@%'));
        CREATE TABLE scripts (patient_name, prescribed_by NOT NULL REFERENCES users);
        INSERT INTO users VALUES (1, '{NAME}', '{EMAIL}'); INSERT INTO scripts VALUES ('Bob Ray', 1)""")
    with pytest.raises(unteach.UnteachError, match="placeholder row"):
        erase(BY_NAME)


def test_an_item_shows_every_sentence_that_a_decision_covers():
    write("n.md", f"{NAME} called. The flat is damp. The rent is late.\n")
    (item,) = erase(BY_NAME, reveal=True).open_items
    assert item.excerpt.splitlines() == ["The flat is damp.", "The rent is late."]


def test_a_record_with_her_number_in_a_url_goes_once_that_is_decided():
    (item,) = erased(OPEN["her number in a URL"]).open_items
    assert unteach.Review().erase(item.id).verdict == "forgotten"
    assert not left_in("state", "kept1")


def test_the_namespace_that_holds_her_profile_is_an_open_item_until_decided():
    with SqliteStore.from_conn_string(str(write("store.db", ""))) as store:
        store.setup()
        store.put(("customers", "c-101"), "profile", {"name": NAME, "email": EMAIL})
        store.put(("memories", "c-101"), "m1", {"text": HERS})
        store.put(("memories", "c-102"), "m2", {"text": "kept1"})
    (item,) = erase(SUBJECT).open_items
    assert item.kind == "owner" and left_in("state", HERS)
    assert unteach.Review().erase(item.id).verdict == "forgotten"
    assert left_in("state", "kept1") and not left_in("state", HERS)
