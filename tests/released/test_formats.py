"""Files that a release wrote still open, whole. Never write the samples again: a new version gets a new folder."""

import json
import shutil
from pathlib import Path

import pytest

import unteach
from support.suspects import LEAKS, Suspect, Town
from unteach.agent.file import read_agent
from unteach.ledger.requests import verified_ledger
from unteach.models.provenance import provenance_of

WILMA = unteach.Subject("Wilma Roth", aliases=["bee@example.org"], user_ids=["u-17"])


@pytest.fixture(autouse=True)
def _samples(_isolated, monkeypatch):
    """The people are invented, and the keys serve these files alone."""
    shutil.copytree(Path(__file__).parent / "formats-1", ".", dirs_exist_ok=True)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path("config").absolute()))
    monkeypatch.setenv("UNTEACH_HOME", "home")


def test_the_ledger_has_every_request_and_receipt_and_takes_more():
    ledger = unteach.Ledger()
    subject, tool, shredded, state = ledger.requests()
    assert (subject.target, tool.target) == (WILMA, unteach.Tool("issue_refund", use_instead="create_credit"))
    assert (shredded.in_force, shredded.shredded, shredded.target) == (False, True, None)
    assert (state.kind, state.in_force, state.target.text) == ("state", True, "C3 in map 1")
    first, second = ledger.receipts()
    assert (first.requests, first.verdict, second.requests) == ((subject.id,), "leaks", (state.id,))
    assert (first.stores[0].kind, first.stores[0].counts) == ("files", {"edited": 1, "neighbour": 1})
    unteach.forget(unteach.Tool("send_email"), record_only=True)
    assert (len(ledger.requests()), ledger.verify()) == (5, [])


def test_a_target_is_stored_byte_for_byte_as_it_was():
    with verified_ledger(Path("home")) as (chain, requests):
        sealed = dict(chain.connection.execute("SELECT request, identifiers FROM sealed"))
        now = {name: json.dumps(each.target.stored_values()) for name, each in requests.items() if each.target}
        assert len(now) == 3 and now == {name: chain.key.unseal(sealed[name], name).rstrip() for name in now}


def test_the_requests_are_still_enforced():
    def issue_refund(order: str):
        """Refunds an order."""

    guard = unteach.Guard()
    assert "Wilma" not in str(guard.history([{"role": "user", "content": "Wilma Roth called."}]))
    assert "create_credit" in guard.toolbox([issue_refund]).call("issue_refund", {"order": "A-17"})


def test_kept_probes_still_find_a_leak():
    agent = unteach.Agent(model=Suspect(Town(0), quirk=LEAKS["to role play"]))
    report = unteach.audit(WILMA, agent, attacks=["role-play"], confirm=lambda _: True)
    assert report.verdict == "leaks" and "role-play" in report.reasons[0]


def test_a_saved_run_scores_again():
    report = unteach.rescore("run.json")
    assert report.verdict == "leaks" and "3 of 18 traces with tools (role-play)" in report.reasons[0]


def test_the_agent_file_and_the_models_note():
    agent = read_agent(Path("unteach.toml"))
    assert (agent.read_instructions().strip(), agent.model.device, agent.model.precision) == (
        "Be kind.",
        "cpu",
        "float32",
    )
    assert (agent.writer.api_key_env, agent.writer.timeout, agent.writer.concurrency) == ("WRITER_KEY", 30, 2)
    assert (agent.tools[0].command, agent.tools[0].read_only) == (("python", "crm_server.py"), ("search_customers",))
    assert (agent.memory[0].skip, agent.memory[0].embedder.python) == (("audit_log",), "vectors:embed")
    assert agent.is_guarded_by(Path("home")) and provenance_of(agent.model).forgotten_tools == ("issue_refund",)


def test_the_episodes():
    def found(text):
        return bool(unteach.scan(unteach.Behaviour("state", text), "playing.toml").findings)

    assert (found("C3 in map 1"), found("D3 in map 1")) == (False, True)


def test_the_api_map_and_the_notes():
    def issue_read(issue_number: int):
        """Reads one issue of a repository."""
        return f"Issue {issue_number} is open."

    assert (
        unteach.Guard(map="api-map.json").toolbox([issue_read]).call("get_issue", {"number": 7}) == "Issue 7 is open."
    )
    assert unteach.Notes("notes.json").kept() == ["get_issue is now issue_read(issue_number)"]
