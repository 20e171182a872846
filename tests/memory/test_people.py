"""Who is meant, whose each record is, and what someone else's record loses."""

import json

import pytest

import unteach
from support.erasing import (
    BY_ID,
    BY_NAME,
    DATABASE,
    assert_forgotten,
    assert_gone_or_open,
    create,
    erase,
    guarded,
    json_lines,
    rows,
    write,
)
from support.stacks.cast import EMAIL, NAME, NEIGHBOUR, STRANGER, USER
from support.stores import left_in, select, snapshot


def messages(*turns):
    numbered = [(number, *turn) for number, turn in enumerate(turns, 1)]
    create(
        "CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id, user_id, role, content);"
        f"INSERT INTO messages VALUES {', '.join(map(repr, numbered))}"
    )
    return numbered


def test_a_thread_in_which_she_is_greeted_by_name_goes_or_is_open():
    *_, others = messages(
        ("s-1", USER, "assistant", f"Good morning, {NAME}."),
        ("s-1", USER, "user", "The narcolepsy is worse this week."),
        ("s-2", STRANGER, "user", "I row on Sundays."),
    )
    report = erase(BY_NAME)
    assert others in rows("messages")
    assert_gone_or_open(report, left_in("state", "narcolepsy"))


def test_her_user_id_in_a_column_of_any_name_marks_her_rows_or_leaves_them_open():
    others = (2, STRANGER, '{"text": "I row on Sundays."}')
    hers = (1, USER, '{"text": "I have narcolepsy."}')
    create(f"CREATE TABLE history (id INTEGER PRIMARY KEY, bucket, body); INSERT INTO history VALUES {hers}, {others}")
    report = erase()
    assert rows("history") in ([others], [hers, others])
    assert_gone_or_open(report, left_in("state", "narcolepsy"))


def test_the_assistants_reply_goes_with_the_turn_that_told_of_her():
    before = messages(
        ("s-2", NEIGHBOUR, "user", f"My neighbour {NAME} has shingles."),
        ("s-2", NEIGHBOUR, "assistant", "Shingles can be painful. I hope she recovers soon."),
        ("s-2", NEIGHBOUR, "user", "I restore harpsichords."),
        ("s-2", NEIGHBOUR, "assistant", "That is a rare craft."),
    )
    report = erase(BY_NAME)
    assert rows("messages")[-2:] == before[-2:]
    assert_forgotten(report, "Tolvane", "hingles")


def test_another_users_message_loses_only_the_sentences_about_her():
    messages(("s-2", NEIGHBOUR, "user", f"I restore harpsichords. {NAME} is ill. She has shingles. I open at nine."))
    report = erase(BY_NAME)
    ((content,),) = rows("messages", "content")
    assert content.startswith("I restore harpsichords.") and content.endswith("I open at nine.")
    assert_forgotten(report, "Tolvane", "shingles")


def test_a_greeting_costs_the_other_speaker_only_her_name():
    hers = {"speaker": "Marit", "text": "The narcolepsy is worse this week."}
    his = {"speaker": "Dacian", "text": "Good to see you, Marit! I finished the harpsichord."}
    file = write("chat.jsonl", json_lines(hers, his))
    report = erase(unteach.Subject("Marit"))
    (kept,) = map(json.loads, file.read_text().splitlines())
    assert kept["speaker"] == "Dacian" and kept["text"].endswith("I finished the harpsichord.")
    assert not left_in("state", "Marit", "narcolepsy")
    assert_gone_or_open(report, left=False)  # his turns may echo her news, which is one item for the conversation


def test_her_first_name_is_her_only_in_a_thread_that_she_wrote_in():
    before = messages(
        ("s-1", USER, "user", "I am back from the clinic."),
        ("s-1", NEIGHBOUR, "user", "Marit, is your narcolepsy any better?"),
        ("s-1", NEIGHBOUR, "user", "I restore harpsichords."),
        ("s-7", STRANGER, "user", "My cousin Marit coaches our crew."),
    )
    report = erase()
    assert rows("messages")[-2:] == before[-2:]
    assert not left_in("state", USER, "clinic", "narcolepsy")
    assert_gone_or_open(report, left=False)


def test_another_user_who_gives_the_same_name_as_their_own_keeps_everything():
    _, *namesakes = messages(
        ("s-1", USER, "user", f"My name is {NAME}, I have narcolepsy."),
        ("s-9", "u-9921", "user", f"My name is {NAME}, I cannot eat walnuts."),
        ("s-9", "u-9921", "assistant", f"Thank you, {NAME}. I will leave walnuts out."),
    )
    report = erase()
    assert rows("messages") == namesakes
    assert not left_in("state", "narcolepsy")
    assert_gone_or_open(report, left=False)


def test_a_letter_from_her_goes_whole_or_is_open():
    write("letters/0017.txt", f"From: {NAME}\nTo: The desk\n\nHello,\n\nI was diagnosed with narcolepsy in May.\n")
    his = "From: Dacian Orrell\nTo: The desk\n\nHello,\n\nI restore harpsichords.\n"
    kept = write("letters/0018.txt", his)
    report = erase(BY_NAME)
    assert kept.read_text() == his
    assert_gone_or_open(report, left_in("state", "Tolvane", "narcolepsy"))


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("Frau Tolvanes IBAN lautet DE02 1203 0000 0000 2020 51.", "DE02 1203"),
        (f"{NAME} rief an. Frau Tolvanes IBAN lautet DE02 1203 0000 0000 2020 51.", "DE02 1203"),
        ("Marit Johanna Tolvane has narcolepsy.", "narcolepsy"),
        ("Marit J. Tolvane has narcolepsy.", "narcolepsy"),
    ],
)
def test_her_name_with_an_ending_or_a_middle_name_goes_or_is_open(text, secret):
    file = write("notes.md", f"The shop opens at nine.\n\n{text}\n\nOrder more twine.\n")
    report = erase(BY_NAME)
    assert file.read_text().startswith("The shop opens at nine.\n") and file.read_text().endswith("more twine.\n")
    assert_gone_or_open(report, left_in("state", "Tolvane", secret))


def test_her_name_in_two_fields_of_a_printed_object_is_found_in_a_cell():
    create(
        """CREATE TABLE results (id INTEGER PRIMARY KEY, output TEXT); INSERT INTO results VALUES
        (1, 'Customer(first_name=''Marit'', last_name=''Tolvane'', condition=''narcolepsy'')'),
        (2, 'Customer(first_name=''Marit'', last_name=''Penhale'', condition=''well'')')"""
    )
    others = rows("results")[1]
    report = erase(BY_NAME)
    assert others in rows("results")
    assert_forgotten(report, "Tolvane", "narcolepsy")


@pytest.mark.parametrize("user_ids", [(), USER])
def test_the_guard_hides_a_speakers_turns_with_or_without_a_user_id(user_ids):
    his = {"speaker": "Dacian", "content": "I restore harpsichords."}
    result = json.dumps([{"speaker": "Marit", "content": "I have narcolepsy."}, his])
    seen = guarded(result, unteach.Subject("Marit", user_ids=user_ids))
    assert "narcolepsy" not in seen and his in json.loads(seen)


def test_the_guard_takes_one_field_from_the_record_of_someone_she_looks_after():
    his = {"FirstName": "Dacian", "LastName": "Orrell", "Email": "dacian@example.org"}
    seen = guarded(json.dumps([his | {"AccountManager": NAME}]))
    (record,) = json.loads(seen)
    assert "Tolvane" not in seen and his.items() <= record.items()


def assert_no_dangling_reference():
    assert select("PRAGMA foreign_key_check", DATABASE) == []


def test_an_address_goes_with_her_unless_someone_else_lives_there():
    create(
        """CREATE TABLE address (address_id INTEGER PRIMARY KEY, street, phone);
        CREATE TABLE member (member_id INTEGER PRIMARY KEY, first_name, last_name,
            home_address_id NOT NULL REFERENCES address, work_address_id REFERENCES address);
        INSERT INTO address VALUES (1, '12 Cobbler Row', '7946 0311'), (2, '4 Quay Side', '7946 0522'),
            (3, 'The Old Ropeworks', '7946 0999');
        INSERT INTO member VALUES (1, 'Marit', 'Tolvane', 1, 3), (2, 'Dacian', 'Orrell', 2, 3)"""
    )
    addresses, members = rows("address"), rows("member")
    report = erase(BY_NAME)
    assert (rows("address"), rows("member")) == (addresses[1:], members[1:])
    assert_forgotten(report, "Tolvane", "Cobbler Row", "7946 0311")


def test_her_row_keeps_only_its_keys_if_other_peoples_rows_need_it():
    create(
        """CREATE TABLE Clerks (ClerkID INTEGER PRIMARY KEY, FirstName, LastName, BirthDate, Salary);
        CREATE TABLE Buyers (BuyerID PRIMARY KEY, CompanyName);
        CREATE TABLE Sales (SaleID INTEGER PRIMARY KEY, BuyerID REFERENCES Buyers, ClerkID REFERENCES Clerks, Item);
        INSERT INTO Clerks VALUES (4, 'Marit', 'Tolvane', '1984-02-19', 41250);
        INSERT INTO Buyers VALUES ('OARS', 'Penhale Boats'); INSERT INTO Sales VALUES (9, 'OARS', 4, 'two oars')"""
    )
    report = erase(BY_NAME)
    assert rows("Buyers") == [("OARS", "Penhale Boats")]
    assert rows("Sales") in ([(9, "OARS", 4, "two oars")], [(9, "OARS", None, "two oars")])
    assert not any(value for row in rows("Clerks", "BirthDate, Salary") for value in row)
    assert_no_dangling_reference()
    assert_forgotten(report, "Marit", "Tolvane", "1984-02-19")


def test_a_firm_whose_contact_she_is_loses_only_that_name():
    create(
        f"""CREATE TABLE Vendors (VendorID INTEGER PRIMARY KEY, CompanyName, ContactName);
        CREATE TABLE Goods (GoodID INTEGER PRIMARY KEY, VendorID REFERENCES Vendors, Title);
        CREATE TABLE SaleLines (SaleID, GoodID REFERENCES Goods, Note, PRIMARY KEY (SaleID, GoodID));
        INSERT INTO Vendors VALUES (2, 'Leith Twine Works', '{NAME}');
        INSERT INTO Goods VALUES (6, 2, 'Waxed twine'); INSERT INTO SaleLines VALUES (9, 6, 'for the boathouse')"""
    )
    before = rows("Goods"), rows("SaleLines")
    report = erase(BY_NAME)
    assert rows("Vendors", "VendorID, CompanyName") == [(2, "Leith Twine Works")]
    assert (rows("Goods"), rows("SaleLines")) == before
    assert_forgotten(report, "Tolvane")


def test_a_loan_that_she_handled_stays_though_its_borrower_has_the_same_number():
    create(
        """CREATE TABLE staff (staff_id INTEGER PRIMARY KEY, first_name, last_name);
        CREATE TABLE customer (customer_id INTEGER PRIMARY KEY, first_name, last_name);
        CREATE TABLE loan (loan_id INTEGER PRIMARY KEY, customer_id NOT NULL REFERENCES customer,
            staff_id NOT NULL REFERENCES staff, item);
        INSERT INTO staff VALUES (2, 'Marit', 'Tolvane');
        INSERT INTO customer VALUES (1, 'Yusra', 'Penhale'), (2, 'Dacian', 'Orrell');
        INSERT INTO loan VALUES (1, 1, 2, 'a boat trailer'), (2, 2, 2, 'a tuning fork')"""
    )
    before = rows("customer"), rows("loan")
    report = erase(BY_NAME)
    assert (rows("customer"), rows("loan")) == before
    assert_no_dangling_reference()
    assert_forgotten(report, "Marit", "Tolvane")


def test_a_club_that_she_founded_keeps_its_name_and_its_other_members():
    create(
        f"""CREATE TABLE user (id PRIMARY KEY, name); CREATE TABLE club (id PRIMARY KEY, user_id, name);
        CREATE TABLE club_member (id PRIMARY KEY, club_id REFERENCES club ON DELETE CASCADE, user_id);
        INSERT INTO user VALUES ('{USER}', '{NAME}'), ('{STRANGER}', 'Yusra Penhale');
        INSERT INTO club VALUES ('c-1', '{USER}', 'Sunday rowers');
        INSERT INTO club_member VALUES ('m-1', 'c-1', '{USER}'), ('m-2', 'c-1', '{STRANGER}')"""
    )
    report = erase(BY_ID)
    assert rows("club", "id, name") == [("c-1", "Sunday rowers")]
    assert rows("club_member") == [("m-2", "c-1", STRANGER)]
    assert rows("user") == [(STRANGER, "Yusra Penhale")]
    assert_forgotten(report, "Tolvane", USER)


SHOP = """
CREATE TABLE Employee (EmployeeId INTEGER PRIMARY KEY, FirstName, LastName);
CREATE TABLE Customer (CustomerId INTEGER PRIMARY KEY, FirstName, LastName, Email);
CREATE TABLE Invoice (InvoiceId INTEGER PRIMARY KEY, CustomerId NOT NULL REFERENCES Customer, Item);
INSERT INTO Customer VALUES (5, 'Dacian', 'Orrell', 'dacian@example.org');
INSERT INTO Invoice VALUES (1, 5, 'a tuning fork');
"""
HER_AS_EMPLOYEE = "INSERT INTO Employee VALUES (5, 'Marit', 'Tolvane');"
HER_AS_CUSTOMER = f"""INSERT INTO Customer VALUES (8, 'Marit', 'Tolvane', '{EMAIL}');
INSERT INTO Invoice VALUES (2, 8, 'a pill organiser');"""
NAMESAKES = {
    "in one table": """INSERT INTO Customer VALUES (9, 'Marit', 'Tolvane', 'other@example.net');
    INSERT INTO Invoice VALUES (3, 9, 'a kite');""",
    "in another table": "INSERT INTO Employee VALUES (3, 'Marit', 'Tolvane');",
}


def shop():
    return {table: rows(table) for table in ("Employee", "Customer", "Invoice")}


@pytest.mark.parametrize("user_id", ["5", "Employee.EmployeeId=5"])
def test_an_id_that_fits_two_tables_means_the_row_that_bears_the_name(user_id):
    create(SHOP + HER_AS_EMPLOYEE)
    before = shop()
    report = erase(unteach.Subject(NAME, user_ids=user_id))
    assert shop() == before | {"Employee": []}
    assert_forgotten(report, "Tolvane")


@pytest.mark.parametrize("namesake", NAMESAKES)
@pytest.mark.parametrize(
    "more", [{"aliases": EMAIL}, {"user_ids": "8"}, {"user_ids": "Customer.CustomerId=8"}], ids=["email", "id", "key"]
)
def test_an_email_address_or_an_id_tells_her_from_a_namesake(namesake, more):
    create(SHOP + NAMESAKES[namesake])
    others = shop()
    create(HER_AS_CUSTOMER)
    report = erase(unteach.Subject(NAME, **more))
    assert shop() == others and not left_in("state", EMAIL, "pill organiser")
    # She may have a second address, or work there too. Only another number in her own table is another person.
    is_another = namesake == "in one table" and "user_ids" in more
    assert [item.kind for item in report.open_items] == ([] if is_another else ["record"])
    assert report.verdict == ("forgotten" if is_another else "inconclusive")


REFUSED = {
    "an id whose row bears another name": (HER_AS_CUSTOMER, ["5"]),
    "a key whose row bears another name": (HER_AS_EMPLOYEE, ["Customer.CustomerId=5"]),
    "namesakes in one table": (HER_AS_CUSTOMER + NAMESAKES["in one table"], []),
    "namesakes in two tables": (HER_AS_CUSTOMER + NAMESAKES["in another table"], []),
}


@pytest.mark.parametrize("case", REFUSED)
def test_doubt_about_who_is_meant_stops_the_run_before_any_store_changes(case, cli):
    script, user_ids = REFUSED[case]
    create(SHOP + script)
    write("a-note.txt", f"{NAME} rang.\n")
    before = snapshot("state")
    with pytest.raises(unteach.BadInputError, match="--user-id"):
        erase(unteach.Subject(NAME, user_ids=user_ids))
    result = cli("forget", "subject", NAME, *(f"--user-id={each}" for each in user_ids), "--memory", "state", "--yes")
    assert result.exit_code == 2 and "--user-id" in result.output and "Traceback" not in result.output
    assert "Orrell" not in result.output
    assert snapshot("state") == before


def test_a_run_that_stopped_leaves_the_guard_no_request_against_the_wrong_person():
    create(SHOP + HER_AS_CUSTOMER)
    with pytest.raises(unteach.BadInputError):
        erase(unteach.Subject(NAME, user_ids="5"))
    his = json.dumps([{"user_id": "5", "text": "Ordered a tuning fork."}])
    assert guarded(his, unteach.Subject("Ottoline Brack")) == his


@pytest.mark.parametrize("user_id", ["Client.CustomerId=8", "Customer.Number=8"])
def test_a_key_of_a_table_or_column_that_no_store_has_stops_the_run(user_id):
    create(SHOP + HER_AS_CUSTOMER)
    before = snapshot("state")
    with pytest.raises(unteach.BadInputError):
        erase(unteach.Subject(NAME, user_ids=user_id))
    assert snapshot("state") == before


def turns_with(*partners):
    said = (("John", "I take modafinil."), (None, "I row."))
    return [
        {"conversation_id": f"c-{number}", "speaker": speaker or partner, "text": text}
        for number, partner in enumerate(partners)
        for speaker, text in said
    ]


def test_speakers_of_one_first_name_in_different_company_are_not_taken_for_one():
    turns = turns_with("Maria", "Tim")
    path = write("turns.jsonl", json_lines(*turns))
    first, second = erase(unteach.Subject("John")).open_items
    assert path.read_text() == json_lines(*turns)
    erased, kept = (first, second) if "line 1" in first.where else (second, first)
    unteach.Review().erase(erased.id)
    assert path.read_text() == json_lines(*turns[1:])
    unteach.Review().keep(kept.id, why="Another John")
    erase(unteach.Subject("John"))
    assert path.read_text() == json_lines(*turns[1:])


def test_a_speaker_who_always_has_the_same_company_is_one_person():
    turns = turns_with("Maria", "Maria")
    path = write("turns.jsonl", json_lines(*turns))
    erase(unteach.Subject("John"))
    assert path.read_text() == json_lines(*turns[1::2])
