"""One command erases a customer from all that a LangGraph support app keeps. Each test looks at one part of it."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.stacks import support_app
from support.stacks.cast import (
    NAME,
    NEIGHBOUR,
    NEIGHBOURS_OWN,
    SAID,
    SECRETS,
    STRANGER,
    USER,
    missing_from,
    reply_to,
    secrets_in,
    turns,
)
from support.stacks.support_app import THREADS, TICKETS, UPLOADS
from support.stores import left_in, vector, vector_bytes

pytestmark = pytest.mark.slow
HER_LINKS = (THREADS[USER], TICKETS[USER][0], Path(UPLOADS[USER]).name)


@pytest.fixture(scope="module")
def erased(tmp_path_factory):
    folder = tmp_path_factory.mktemp("support")
    with chdir(folder):
        with support_app.opened() as app:
            app.fill()
            before = {user: app.read(user) for user in SAID}
        shutil.copytree("state", "before")
    command = [sys.executable, "-m", "unteach", "forget", "subject", NAME, "--user-id", USER, "--memory", "state/"]
    environment = os.environ | {"UNTEACH_HOME": str(folder / "home")}
    done = subprocess.run(
        [*command, "--yes"], cwd=folder, env=environment, capture_output=True, text=True, check=False, timeout=600
    )
    return SimpleNamespace(folder=folder, before=before, code=done.returncode, printed=done.stdout + done.stderr)


@pytest.fixture
def app(erased):
    shutil.copytree(erased.folder / "state", "state")
    with support_app.opened() as opened:
        yield opened


def before_and_after(erased, name):
    return [(erased.folder / each / name).read_text() for each in ("before", "state")]


def json_values(text):
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        yield value
        text = text[end:]


def test_one_command_ends_in_forgotten(erased):
    assert erased.code == 0 and "forgotten" in erased.printed, erased.printed


def test_no_byte_of_hers_is_left(erased):
    assert {secret.decode() for _, secret in left_in(erased.folder / "before", *SECRETS)} == set(SECRETS)
    assert not left_in(erased.folder / "state", *SECRETS, *HER_LINKS, *vector_bytes(TICKETS[USER][1]))


def test_the_ledger_the_report_and_the_output_do_not_hold_her(erased):
    assert any((erased.folder / "home").iterdir())
    assert not left_in(erased.folder / "home", *SECRETS)
    assert not secrets_in(erased.printed)


def test_no_library_gives_back_anything_of_hers(erased, app):
    assert all(erased.before[USER].values())
    assert app.read(USER) == {"rows": [], "history": [], "memories": [], "indexed": [], "upload": None}
    assert not secrets_in([list(app.saver.list(None)), app.store.list_namespaces(), app.store.search((), limit=99)])
    found = app.index.query(query_embeddings=[vector(TICKETS[USER][1])], n_results=9)
    assert sorted(found["ids"][0]) == [TICKETS[NEIGHBOUR][0], TICKETS[STRANGER][0]]


def test_a_customer_who_never_mentioned_her_is_as_before(erased, app):
    assert app.read(STRANGER) == erased.before[STRANGER]


def test_a_customer_who_gave_her_name_phone_and_number_loses_only_that(erased, app):
    his, before = app.read(NEIGHBOUR), erased.before[NEIGHBOUR]
    assert not secrets_in(his)
    assert his | {"history": None} == before | {"history": None}
    assert [each.config for each in his["history"]] == [each.config for each in before["history"]]
    own = [text for _, text in turns(NEIGHBOURS_OWN)]
    assert [each.content for each in his["history"][0].values["messages"] if each.content in own] == own


def test_the_app_goes_on_working(app):
    assert app.db.execute("PRAGMA foreign_key_check").fetchall() == []
    assert app.say(STRANGER, "Hello.") == [text for _, text in turns([*SAID[STRANGER], "Hello."])]
    assert app.say(NEIGHBOUR, "Hello.")[-2:] == ["Hello.", reply_to("Hello.")]
    app.open_ticket(STRANGER, "TK-90314", "The rudder squeaks.")
    for ticket, body, *_ in (TICKETS[NEIGHBOUR], TICKETS[STRANGER], ("TK-90314", "The rudder squeaks.")):
        assert app.index.query(query_embeddings=[vector(body)], n_results=1)["ids"] == [[ticket]]


def test_the_log_keeps_every_line_that_is_not_about_her(erased):
    before, after = (text.splitlines() for text in before_and_after(erased, "logs/app.log"))
    others = [line for line in before if not secrets_in(line) and len(missing_from(line, HER_LINKS)) == len(HER_LINKS)]
    assert len(others) == 12
    assert [line for line in after if line in others] == others
    assert not secrets_in(after)


def console_span(span):
    return span["context"]["trace_id"], span["context"]["span_id"], span["parent_id"]


def otlp_span(request):
    (span,) = request["resourceSpans"][0]["scopeSpans"][0]["spans"]
    return span["traceId"], span["spanId"], span.get("parentSpanId")


def langsmith_run(run):
    return run["trace_id"], run["id"], run["parent_run_id"]


@pytest.mark.parametrize(
    ("name", "ids_of"), [("console.json", console_span), ("otlp.jsonl", otlp_span), ("runs.jsonl", langsmith_run)]
)
def test_her_traces_go_with_their_children_and_the_others_stay_whole(erased, name, ids_of):
    before, after = (list(json_values(text)) for text in before_and_after(erased, f"traces/{name}"))
    hers = {ids_of(span)[0] for span in before if USER in repr(span)}
    about_her = {ids_of(span)[0] for span in before if secrets_in(span)}
    others = [span for span in before if ids_of(span)[0] not in about_her]
    assert len(hers) == len(SAID[USER]) and len(others) >= 6

    assert not secrets_in(after)
    assert not hers & {ids_of(span)[0] for span in after}
    assert [span for span in after if span in others] == others
    assert not missing_from(after, NEIGHBOURS_OWN)
    assert {ids_of(span)[2] for span in after} <= {None, *(ids_of(span)[1] for span in after)}
