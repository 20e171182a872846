import itertools

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.postgres import PostgresStore

import unteach
from support import graphs
from support.postgres import postgres
from support.racing import forget_at_once
from support.stores import ILSE, SECRETS, forget, left_in, scan, vector_bytes

pytestmark = pytest.mark.slow
NUMBERS = itertools.count()


class Database:
    def __init__(self, server):
        name = f"db{next(NUMBERS)}"
        with psycopg.connect(f"{server[0]}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        self.url = f"{server[0]}/{name}"
        self.files = (
            server[1] / "base" / str(self("SELECT oid FROM pg_database WHERE datname = current_database()")[0][0])
        )

    def __call__(self, script):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(script)
            return cursor.fetchall() if cursor.description else None

    def holds(self, *secrets):
        self("CHECKPOINT")
        return left_in(self.files, *secrets)


@pytest.fixture(scope="module")
def server():
    with postgres(pgvector=False) as started:
        yield started


@pytest.fixture
def db(server):
    return Database(server)


NOTES = """CREATE TABLE notes (id serial PRIMARY KEY, user_id text, text text);
    INSERT INTO notes (user_id, text) VALUES ('u-ilse', 'Has diabetes.'), ('u-bob', 'Likes tea.');"""


def test_tables_with_arrays_json_indexes_triggers_views_and_statistics(db):
    db("""CREATE SCHEMA "A b"; CREATE TABLE "A b".people (id int PRIMARY KEY, name text, "tags%" text[], extra jsonb);
        CREATE TABLE "A b".visits (person_id int REFERENCES "A b".people ON DELETE RESTRICT, reason text);
        CREATE TABLE docs (id int, body text, terms tsvector, file bytea) PARTITION BY RANGE (id);
        CREATE TABLE docs_1 PARTITION OF docs DEFAULT; CREATE INDEX ON docs USING gin (terms);
        CREATE TABLE log (text text);
        CREATE FUNCTION copy() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO log VALUES (old::text); RETURN old; END';
        CREATE TRIGGER copy AFTER DELETE ON "A b".visits FOR EACH ROW EXECUTE FUNCTION copy();
        INSERT INTO "A b".people VALUES (1, 'Ilse Müller', '{diabetes}', NULL),
            (2, 'Bob', '{100%, "Ilse Müller"}', '{"n": 0.10000000000000000001, "knows": ["Ilse Müller", "Carl"]}');
        INSERT INTO "A b".visits VALUES (1, 'diabetes'), (1, 'diabetes'), (2, 'tea');
        INSERT INTO docs SELECT 1, t, to_tsvector(t), convert_to(t, 'UTF8')
            FROM (VALUES (E'Likes tea.\\n\\nIlse Müller has diabetes.')) v (t);
        CREATE TABLE only_hers AS SELECT 'Ilse Müller' AS name FROM generate_series(1, 3);
        CREATE MATERIALIZED VIEW everyone AS SELECT name FROM "A b".people; ANALYZE""")
    assert db.holds("diabet")
    report = forget(db.url)
    assert (report.verdict, "write-ahead log" in report.not_checked[0]) == ("forgotten", True)
    assert not db.holds(*SECRETS, "diabet", "müller") and not left_in(".", "hunter2")
    assert db('SELECT id, "tags%", extra::text FROM "A b".people') == [
        (2, ["100%"], '{"n": 0.10000000000000000001, "knows": ["Carl"]}')
    ]
    assert db("SELECT body, file FROM docs WHERE terms @@ to_tsquery('tea')") == [("Likes tea.", b"Likes tea.")]
    assert (db("SELECT * FROM everyone"), db('SELECT reason FROM "A b".visits')) == ([("Bob",)], [("tea",)])
    db('DELETE FROM "A b".visits')
    assert db("SELECT * FROM log") == [("(2,tea)",)]


def test_what_a_plain_delete_left_is_found(db):
    db(f"{NOTES} INSERT INTO notes (text) VALUES ('Ilse Müller has diabetes'); DELETE FROM notes WHERE id <> 2")
    assert db.holds()
    assert [finding.action for finding in scan(db.url).findings] == ["purge"]
    assert (forget(db.url).verdict, db.holds()) == ("forgotten", set())


def test_langgraph_checkpoints(db):
    with PostgresSaver.from_conn_string(db.url) as saver:
        saver.setup()
        graphs.fill_threads(graph := graphs.graph_on(saver))
        carls = list(graph.get_state_history(graphs.config("t3")))
        assert (forget(db.url).verdict, db.holds()) == ("forgotten", set())
        graphs.check_threads(graph, carls)


def test_langgraph_store_on_pgvector():
    vectors = [each for text in ("Has diabetes 0", "Has diabetes 7", graphs.BOBS_NOTE) for each in vector_bytes(text)]
    with (
        postgres(pgvector=True) as server,
        PostgresStore.from_conn_string((db := Database(server)).url, index=graphs.INDEX) as store,
    ):
        store.setup()
        graphs.fill_store(store)
        assert db.holds(*vectors)
        assert forget(unteach.Memory(url=db.url, embedder="support.stores:embed")).verdict == "forgotten"
        assert not db.holds(*SECRETS, *vectors)
        graphs.check_store(store)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("DELETE FROM notes WHERE id = 9", "is locked"),
        ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1", "older transaction"),
    ],
)
def test_a_lock_or_an_old_snapshot_is_named_and_a_second_run_finishes(db, statement, message):
    db(NOTES)
    with psycopg.connect(db.url) as other:
        other.execute(statement)
        with pytest.raises(unteach.UnfinishedError, match=message):
            forget(db.url)
    assert (forget(db.url).verdict, db.holds()) == ("forgotten", set())


@pytest.mark.parametrize(
    ("script", "message"),
    [("SELECT 1", "only the owner"), ("ALTER TABLE notes ENABLE ROW LEVEL SECURITY", "row-level security")],
)
def test_a_role_that_cannot_see_or_purge_everything_is_never_forgotten(db, script, message):
    role = f"app{next(NUMBERS)}"
    db(f"{NOTES} CREATE ROLE {role} LOGIN; GRANT ALL ON notes TO {role}; {script}")
    with pytest.raises(unteach.UnfinishedError, match=message):
        forget(db.url.replace("admin", role))


def test_an_error_never_shows_the_password(db, cli):
    done = cli("scan", "subject", "Ilse Müller", "--memory", f"{db.url}_absent")
    assert (done.exit_code, "does not exist" in done.output, "hunter2" in done.output) == (4, True, False)


def files_of(db):
    return dict(db("SELECT relname, relfilenode FROM pg_class WHERE relnamespace = 'public'::regnamespace"))


def rewritten(db, url=None):
    before = files_of(db)
    assert forget(url or db.url).verdict == "forgotten"
    return {name for name, file in files_of(db).items() if file != before[name] and not name.endswith("pkey")}


def test_only_tables_that_held_the_subject_are_locked_analysed_and_rewritten(db):
    db(f"""{NOTES} COMMENT ON TABLE notes IS 'Ours'; CREATE TABLE stock AS SELECT generate_series(1, 9) AS n;
        CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM stock; DELETE FROM stock WHERE n = 1;
        CREATE TABLE by_name AS SELECT 'Ilse Müller has diabetes' AS text; DELETE FROM by_name;
        CREATE TABLE by_id AS SELECT 'u-ilse' AS user_id, 'diabetes' AS text; DELETE FROM by_id""")
    with psycopg.connect(db.url) as other:
        other.execute("LOCK TABLE stock IN ROW EXCLUSIVE MODE")  # as a writer does
        assert rewritten(db) == {"notes", "by_name", "by_id"}
    assert (db.holds(), db("SELECT obj_description('notes'::regclass)")) == (set(), [("Ours",)])
    assert db("SELECT DISTINCT tablename FROM pg_stats WHERE schemaname = 'public'") == [("notes",)]
    assert rewritten(db) == set()


def test_a_purge_that_was_cut_short_is_finished_where_no_byte_names_the_subject(db):
    db("""CREATE TABLE people (id int PRIMARY KEY, name text); INSERT INTO people VALUES (1, 'Ilse Müller'), (2, 'Bob');
        CREATE TABLE visits (person_id int REFERENCES people ON DELETE CASCADE, reason text);
        INSERT INTO visits VALUES (1, 'diabetes'), (2, 'tea')""")
    with psycopg.connect(db.url) as other:
        other.execute("SELECT * FROM visits")
        with pytest.raises(unteach.UnfinishedError, match="recoverable from disk"):
            forget(db.url)
    assert "visits" in rewritten(db)
    assert (db.holds(), db("SELECT obj_description('visits'::regclass)")) == (set(), [(None,)])


def test_an_owner_who_may_not_read_the_files_goes_by_the_statistics_and_says_so(db):
    role = f"app{next(NUMBERS)}"
    db(f"""CREATE ROLE {role} LOGIN; ALTER DATABASE {db.url.rpartition("/")[2]} OWNER TO {role}; SET ROLE {role};
        {NOTES} CREATE TABLE stock (n int); CREATE TABLE guests (name text);
        INSERT INTO guests VALUES ('Ilse Müller'), ('Ilse Müller'), ('Bob'); ANALYZE guests;
        DELETE FROM guests WHERE name <> 'Bob'""")
    url = db.url.replace("admin", role)
    assert (rewritten(db, url), db.holds()) == ({"notes", "guests"}, set())
    assert any("Rows deleted before this run" in line for line in forget(url).not_checked)


def test_views_are_refreshed_after_the_views_that_they_read(db):
    db(f"""{NOTES} CREATE VIEW between_them AS SELECT ''::text AS text;
        CREATE MATERIALIZED VIEW older AS TABLE between_them; CREATE MATERIALIZED VIEW newer AS SELECT text FROM notes;
        CREATE OR REPLACE VIEW between_them AS TABLE newer; REFRESH MATERIALIZED VIEW older""")
    assert rewritten(db) == {"notes", "older", "newer"}
    assert (db("TABLE older"), db.holds()) == ([("Likes tea.",)], set())


def test_an_extensions_table_is_read_or_named(db):
    role = f"app{next(NUMBERS)}"
    db(f"CREATE EXTENSION hstore; {NOTES} ALTER EXTENSION hstore ADD TABLE notes; CREATE ROLE {role} LOGIN")
    report = forget(db.url.replace("admin", role))
    assert (report.verdict, "notes belongs to an extension" in report.model_dump_json()) == ("inconclusive", True)
    assert (forget(db.url, home="other").verdict, db("SELECT text FROM notes")) == ("forgotten", [("Likes tea.",)])


def test_hstore_is_read_as_json_and_written_back(db):
    db(r"""CREATE SCHEMA types; CREATE EXTENSION hstore SCHEMA types;
        CREATE TABLE notes (text text, metadata types.hstore);
        INSERT INTO notes VALUES ('Has diabetes.', 'user_id=>u-ilse'),
            ('Tea', E'user_id=>u-bob, n=>007, none=>NULL, "a\\"b"=>"c\\\\d", note=>"Tea.\n\nIlse Müller is ill."')""")
    assert (forget(db.url).verdict, db.holds()) == ("forgotten", set())
    assert db("SELECT text, metadata::json FROM notes") == [
        ("Tea", {"user_id": "u-bob", "n": "007", "none": None, 'a"b': "c\\d", "note": "Tea."})
    ]


def test_simultaneous_runs_take_turns_however_they_name_the_database(db):
    db(f"{NOTES} INSERT INTO notes (user_id, text) VALUES ('u-omar', 'Has asthma.')")
    urls = [db.url, f"{db.url}?application_name=other"]
    runs = [(ILSE, urls, "one"), (unteach.Subject("Omar Haddad", user_ids=["u-omar"]), urls[::-1], "two")]
    assert forget_at_once(runs) == [0, 0]
    assert (db("SELECT text FROM notes"), db.holds(*SECRETS, "asthma")) == ([("Likes tea.",)], set())
