"""`links` in the agent file says what a foreign key means, in place of Unteach's own reading."""

from pathlib import Path

import pytest

import unteach
from support.erasing import BY_ID, DATABASE, assert_forgotten, create, json_lines, rows, write
from support.stacks.cast import NAME, NEIGHBOUR, USER
from support.stores import select, snapshot

HIS, HERS = (1, NEIGHBOUR, "a tuning fork"), (2, USER, "a pill organiser")
# Left alone, the first owns its row, the second only refers to the user, and the third is unclear.
COLUMNS = ["user_id", "approved_by", "party"]


def parcels(column):
    create(
        f"""CREATE TABLE users (id PRIMARY KEY, name);
        CREATE TABLE parcels (id INTEGER PRIMARY KEY, {column} REFERENCES users, item);
        CREATE TABLE parcel_scans (id INTEGER PRIMARY KEY, parcel_id NOT NULL REFERENCES parcels, depot);
        INSERT INTO users VALUES ('{NEIGHBOUR}', 'Dacian Orrell'), ('{USER}', '{NAME}');
        INSERT INTO parcels VALUES {HIS}, {HERS}; INSERT INTO parcel_scans VALUES (1, 1, 'Leith'), (2, 2, 'Oban')"""
    )


def agent_with(links, path="state"):
    (file := Path("unteach.toml")).write_text(f'[[memory]]\npath = "{path}"\nlinks = {{ {links} }}\n')
    return file


@pytest.mark.parametrize("path", ["state", DATABASE])
@pytest.mark.parametrize("column", COLUMNS)
def test_owns_takes_her_rows_with_their_parts(column, path):
    parcels(column)
    report = unteach.forget(BY_ID, agent_with(f'"parcels.{column}" = "owns"', path))
    assert (rows("parcels"), rows("parcel_scans")) == ([HIS], [(1, 1, "Leith")])
    assert_forgotten(report, "Tolvane", USER, "pill organiser", "Oban")


@pytest.mark.parametrize("column", COLUMNS)
def test_refers_keeps_the_rows_and_clears_the_key(column):
    parcels(column)
    scans = rows("parcel_scans")
    report = unteach.forget(BY_ID, agent_with(f'"parcels.{column}" = "refers"'))
    assert (rows("parcels"), rows("parcel_scans")) == ([HIS, (2, None, HERS[2])], scans)
    assert_forgotten(report, "Tolvane", USER)


def test_exclusive_takes_the_row_that_only_she_points_to():
    create(
        f"""CREATE TABLE lockers (id INTEGER PRIMARY KEY, name, contents);
        CREATE TABLE users (id PRIMARY KEY, name, locker_id REFERENCES lockers);
        INSERT INTO lockers VALUES (1, 'North', 'a tuning fork'), (2, 'South', 'modafinil');
        INSERT INTO users VALUES ('{NEIGHBOUR}', 'Dacian Orrell', 1), ('{USER}', '{NAME}', 2)"""
    )
    report = unteach.forget(BY_ID, agent_with('users.locker_id = "exclusive"'))
    assert rows("lockers") == [(1, "North", "a tuning fork")]
    assert_forgotten(report, "Tolvane", "modafinil")


@pytest.mark.parametrize(("meaning", "left"), [("owns", [HIS]), ("refers", [HIS, (2, None, HERS[2])])])
def test_it_settles_the_item_that_an_unclear_key_left_open(meaning, left):
    parcels("party")
    (item,) = unteach.forget(BY_ID, agent_with("")).open_items
    assert "parcels.party" in item.why and "`links`" in item.why
    report = unteach.forget(BY_ID, agent_with(f'"parcels.party" = "{meaning}"'))
    assert rows("parcels") == left and select("PRAGMA foreign_key_check", DATABASE) == []
    assert_forgotten(report, "Tolvane", USER)


def test_it_may_name_a_table_of_one_database_among_several():
    parcels("party")
    write("other.db", Path(DATABASE).read_bytes())
    create("DROP TABLE parcel_scans; DROP TABLE parcels")
    report = unteach.forget(BY_ID, agent_with('"parcels.party" = "owns"'))
    assert select("SELECT * FROM parcels", "state/other.db") == [HIS]
    assert_forgotten(report, "Tolvane", "pill organiser")


WRONG = {
    "table": ('"parcel.user_id" = "refers"', "parcel.user_id"),
    "column": ('"parcels.userid" = "refers"', "parcels.userid"),
    "column that is no key": ('"parcels.item" = "refers"', "parcels.item"),
    "form": ('"user_id" = "refers"', "table.column"),
    "meaning": ('"parcels.user_id" = "keeps"', "refers"),
}


@pytest.mark.parametrize("path", ["state", DATABASE])
@pytest.mark.parametrize("wrong", WRONG)
def test_a_mistake_in_it_stops_the_run_before_any_store_changes(wrong, path, cli):
    parcels("user_id")
    write("memories.jsonl", json_lines({"user_id": USER, "text": "Takes modafinil"}))
    links, named = WRONG[wrong]
    before = snapshot("state")
    result = cli("forget", "subject", NAME, "--user-id", USER, "--agent", agent_with(links, path), "--yes")
    assert snapshot("state") == before
    assert result.exit_code == 2 and named in result.output and "Traceback" not in result.output
