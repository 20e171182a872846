import itertools

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.postgres import PostgresStore

import unteach
from support import graphs
from support.postgres import postgres
from support.stores import SECRETS, forget, left_in, scan, vector_bytes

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
