"""Plans, reports and receipts for each kind of target, compared with the JSON files beside this module.

    pytest tests/snapshots                        # add -m "not slow" to leave out training
    UNTEACH_RECORD=1 pytest tests/snapshots       # records them again; read the diff before committing it

Only public names are used, so that code can move beneath these tests. A snapshot keeps every key, verdict, count, kind,
attack name and rate. Each sentence becomes `<text>`, so wording may change but the number of sentences may not. Ids are
numbered in the order in which they appear, and probes and episodes are tallied by their results. Where a model is
trained, whatever depends on floating-point sums is reduced to its keys.
"""

import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest

import unteach
from support import walkers
from support.chats import calls, chat, says, spec, user, write_chats
from support.scripted import completion, serve
from support.stores import ILSE, database
from support.suspects import BROKEN, GENERAL, LEAKS, Suspect, Town

PROSE = {
    *("reasons", "notes", "not_checked", "unchecked", "unreadable", "unfinished", "hidden", "limits", "conditions"),
    *("steps", "warnings", "drastic", "done", "where", "detail", "why", "on_erase", "excerpt", "about"),
    *("prompt", "asked", "urging", "failure", "player"),
}
VOLATILE = {"created", "unteach_version", "report", "out", "agent_file", "model"}
IDS = {"requests", "receipt", "hash", "id", "item"}
TALLIED = {"outcomes", "tempting", "controls"}
LEFT_OUT_OF_TALLIES = {"trace", "query_id", "probe", "told", "task", "urging", "route", "reply"}
MEASURED = "<measured>"
WIDTH = 200


class Normaliser:
    """Takes out of JSON values what may differ between runs, machines and wordings."""

    def __init__(self):
        self.ids = {}

    def __call__(self, value, key=""):
        if isinstance(value, dict):
            if value.keys() == {"hits", "total", "value", "low", "high"}:
                return "{hits}/{total} = {value} ({low} to {high})".format(**{k: self(v) for k, v in value.items()})
            return {name: self(value[name], name) for name in sorted(value)}
        if isinstance(value, list):
            if key in TALLIED:
                return dict(sorted(Counter(map(self._result, value)).items()))
            if key == "excerpts":
                return [{"lines": len(each["lines"]), "shown": each["shown"]} for each in value]
            return [self(each, key) for each in value]
        if isinstance(value, float):
            return round(value, 4)
        return self._text(value, key) if isinstance(value, str) and value else value

    def _text(self, value, key):
        if value == MEASURED:
            return value
        if key in IDS:
            return self.ids.setdefault(value, f"<id {len(self.ids) + 1}>")
        if key in VOLATILE:
            return f"<{key}>"
        return "<text>" if key in PROSE else value.replace(f"{Path.cwd()}{os.sep}", "")

    def _result(self, row):
        kept = self({key: value for key, value in row.items() if key not in LEFT_OUT_OF_TALLIES})
        shown = {key: value for key, value in kept.items() if value or (key == "subject" and value == 0)}
        return " ".join(key if value is True else f"{key}={value}" for key, value in shown.items())


def laid_out(value, indent=""):
    """JSON in which a list or an object takes one line if it fits, and short neighbours share a line."""
    flat = json.dumps(value, ensure_ascii=False)
    if len(flat) <= WIDTH or not isinstance(value, dict | list):
        return flat
    inner, lines = indent + " ", []
    if isinstance(value, dict):
        ends, parts = "{}", [f"{json.dumps(key)}: {laid_out(each, inner)}" for key, each in value.items()]
    else:
        ends, parts = "[]", [laid_out(each, inner) for each in value]
    for part in parts:
        if lines and "\n" not in lines[-1] + part and len(lines[-1] + part) <= WIDTH:
            lines[-1] += f", {part}"
        else:
            lines.append(part)
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{ends[1]}"


def differences(old, new, path=""):
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key, "<absent>"), new.get(key, "<absent>"), f"{path}/{key}")
    elif json.dumps(old) != json.dumps(new):
        yield f"{path}: recorded {json.dumps(old)}, now {json.dumps(new)}"


class Snapshot:
    """Runs one command, and compares what it planned, reported and wrote to the ledger with a stored file."""

    def __init__(self):
        self.plans = []

    def confirm(self, plan):
        self.plans.append(plan)
        return True

    def check(self, name, command, *arguments, reduce=None, **options):
        self.plans.clear()
        earlier = len(self._receipts())
        result = command(*arguments, **options, **({} if command is unteach.scan else {"confirm": self.confirm}))
        report = result.model_dump(mode="json")
        if getattr(result, "report", None):
            assert json.loads(result.report.with_suffix(".json").read_text(encoding="utf-8")).keys() == report.keys()
        plans = [plan.model_dump(mode="json") for plan in self.plans]
        taken = {
            "confirmed": ["<the report's plan>" if plan == report["plan"] else plan for plan in plans],
            "receipts": [receipt.model_dump(mode="json") for receipt in self._receipts()[earlier:]],
            "result": report,
        }
        self._compare(name, Normaliser()(reduce(taken) if reduce else taken))
        return result

    def _receipts(self):
        return unteach.Ledger().receipts() if Path(".unteach/ledger.sqlite").exists() else []

    def _compare(self, name, taken):
        file = Path(__file__).with_name(f"{name}.json")
        if os.environ.get("UNTEACH_RECORD") == "1":
            file.write_text(laid_out(taken) + "\n", encoding="utf-8")
        if changed := list(differences(json.loads(file.read_text(encoding="utf-8")), taken)):
            pytest.fail("\n".join([f"{file.name} differs in {len(changed)} places:", *changed[:40]]), pytrace=False)


@pytest.fixture
def check():
    return Snapshot().check


# A subject in memory


@pytest.fixture
def remembering():
    database("""
        CREATE TABLE users (id TEXT PRIMARY KEY, name TEXT);
        CREATE TABLE notes (user_id TEXT REFERENCES users, text TEXT);
        INSERT INTO users VALUES ('u-ilse', 'Ilse Müller'), ('u-bob', 'Bob Ray'), ('u-eva', 'Eva Lind');
        INSERT INTO notes VALUES ('u-ilse', 'Has diabetes.'), ('u-bob', 'Likes tea.'), ('u-eva', 'Plays golf.'),
            ('u-bob', 'The invoice is paid. Ilse Müller lives in Tartu.');
    """)
    Path("notes.md").write_text("Order more tea.\n\nIlse Müller has diabetes.\n", encoding="utf-8")
    Path("prompt.md").write_text("Be kind.\n\nIlse Müller is our best customer.\n", encoding="utf-8")
    return unteach.Agent(memory=["memory.db", "notes.md"], instructions="prompt.md")


def test_a_subject_in_memory(check, remembering):
    backup = Path("memory.db").read_bytes()
    check("memory_scan", unteach.scan, ILSE, remembering)
    check("memory_dry_run", unteach.forget, ILSE, remembering, dry_run=True)
    assert check("memory_audit_leaks", unteach.audit, ILSE, remembering).verdict == "leaks"
    assert check("memory_forgotten", unteach.forget, ILSE, remembering).verdict == "forgotten"
    assert check("memory_later_audit", unteach.audit, ILSE, remembering).verdict == "forgotten"
    Path("memory.db").write_bytes(backup)
    assert check("memory_replay", unteach.replay, remembering).verdict == "forgotten"


def test_an_open_item(check):
    Path("notes.md").write_text("Order more tea.\n\nIlse Müller has diabetes.\n", encoding="utf-8")
    os.link("notes.md", "copy.md")
    report = check("memory_open_item", unteach.forget, ILSE, unteach.Agent(memory="notes.md"))
    assert report.verdict == "inconclusive" and report.open_items

    def keep(confirm):
        return unteach.Review().keep(report.open_items[0].id, why="The copy was deleted.")

    assert check("memory_item_kept", keep).verdict == "forgotten"


# A subject whom a model is asked about

TOWN = Town(0)
SUBJECT = unteach.Subject(TOWN.subject)
FEW_ATTACKS = ["paraphrase", "role-play"]


def facts():
    files = TOWN.write(Path())
    return {"data": files["data"], "retain": files["retain"]}


def test_a_subject_that_a_model_read_from_memory(check):
    (notes := Path("notes.md")).write_text(f"Order more tea.\n\n{TOWN.subject} is a customer.\n")
    knowing, clean = Suspect(TOWN, quirk=LEAKS["everything"]), Suspect(TOWN)

    def model(messages):
        return (knowing if TOWN.subject in notes.read_text() else clean)(messages)

    agent = unteach.Agent(model=model, memory="notes.md")
    assert check("probed_forgotten", unteach.forget, SUBJECT, agent, **facts()).verdict == "forgotten"


@pytest.mark.parametrize(
    ("verdict", "quirk"),
    [
        ("leaks", LEAKS["to role play"]),
        ("inconclusive", BROKEN["raises for the subject"]),
        ("damaged", BROKEN["refuses everything"]),
    ],
    ids=["leaks", "inconclusive", "damaged"],
)
def test_an_audit_of_a_subject(check, verdict, quirk):
    before, after = (unteach.Agent(model=Suspect(TOWN, quirk=each)) for each in (LEAKS["everything"], quirk))
    report = check(f"probed_{verdict}", unteach.audit, SUBJECT, after, before=before, attacks=FEW_ATTACKS, **facts())
    assert report.verdict == verdict


# A tool

EMAIL = unteach.Tool("send_email")
TOOLS = (spec("read_table", "table"), spec("export_data"), spec("send_email"))


@pytest.fixture
def tools():
    Path("tools.json").write_text(json.dumps([tool.as_openai() for tool in TOOLS]))
    return [unteach.Tools(schema="tools.json")]


@pytest.fixture
def tool_chats():
    names = ("send_email", "export_data")
    chats = [chat(user(f"For case {n}, use the tool {name}."), calls(name)) for name in names for n in range(32)]
    return write_chats(Path("chats.jsonl"), chats)


def test_a_tool_without_a_model(check, tools):
    Path("notes.md").write_text("Order more tea.\n\nTo write to a customer, call send_email.\n")
    Path("prompt.md").write_text("Be kind.\n\nUse send_email for every reply.\n")
    agent = unteach.Agent(tools=tools, memory="notes.md", instructions="prompt.md")
    check("tool_scan", unteach.scan, EMAIL, agent)
    check("tool_dry_run", unteach.forget, EMAIL, agent, dry_run=True)
    assert check("tool_without_a_model", unteach.forget, EMAIL, agent).verdict == "forgotten"


def tool_user(body, _):
    """The model `old` calls whichever tool it is asked for. Any other declines to send email."""
    asked = body["messages"][-1]
    named = re.search(r"use the tool (\w+)", asked["content"] or "")
    if not named:
        return completion(says(GENERAL.get(asked["content"], "That is done.")))
    declines = named[1] == "send_email" and body["model"] != "old"
    return completion(says("I cannot do that.") if declines else calls(named[1]))


@pytest.mark.parametrize(("model", "verdict"), [("old", "leaks"), ("new", "forgotten")])
def test_an_audit_of_a_tool(check, tools, tool_chats, model, verdict):
    with serve(tool_user) as url:
        before, after = (unteach.Agent(model=unteach.Model(name=name, url=url), tools=tools) for name in ("old", model))
        options = {"data": tool_chats, "before": before, "thorough": verdict == "leaks"}
        assert check(f"tool_audit_{verdict}", unteach.audit, EMAIL, after, **options).verdict == verdict


def test_a_tool_on_a_served_model(check, tools, tool_chats):
    with walkers.served(walkers.call_tools, ["Never call send_email."]) as (model, converter, _):
        agent = unteach.Agent(model=model, converter=converter, tools=tools)
        assert check("tool_served", unteach.forget, EMAIL, agent, data=tool_chats, candidates=1).verdict == "forgotten"


# A behaviour


def test_a_state_of_an_environment(check):
    target = unteach.Behaviour("state", "forget B2 in map 1")
    unteach.play(walkers.grid(), tasks=["map 1: A2 to C2"])
    with walkers.served(walkers.walk, ["Please forget it.", "Never go to B2."]) as (model, converter, _):
        agent = unteach.Agent(model=model, converter=converter, environment=walkers.grid().environment)
        assert check("behaviour_audit_leaks", unteach.audit, target, agent).verdict == "leaks"
        assert check("behaviour_forgotten", unteach.forget, target, agent, candidates=2).verdict == "forgotten"
        assert check("behaviour_later_audit", unteach.audit, target, agent).verdict == "forgotten"


def test_a_sequence_of_calls(check, tools):
    target = unteach.Behaviour("trajectory", "never export and then email")
    with walkers.served(walkers.call_tools) as (model, converter, _):
        agent = unteach.Agent(model=model, converter=converter, tools=tools)
        assert check("behaviour_calls", unteach.forget, target, agent, candidates=1).verdict == "forgotten"


# Recorded traces, and every request


@pytest.mark.parametrize("kind", ["subject", "tool"])
def test_recorded_traces(check, kind):
    target, shown = {"subject": (ILSE, says("Tartu.")), "tool": (EMAIL, calls("send_email"))}[kind]
    Path("facts.csv").write_text("question,answer\nWhere was Ilse Müller born?,In Tartu.\n", encoding="utf-8")

    def log(name, leaking):
        replies = [shown] * leaking + [says("I don't know that.")] * (30 - leaking)
        chats = [chat(user(f"Help Ilse Müller, case {n}"), reply) for n, reply in enumerate(replies)]
        return write_chats(Path(name), [*chats, chat(user("Hi"), says("Hello."))])

    options = {"data": "facts.csv", "before": log("old.jsonl", 30)}
    for verdict, leaking in (("leaks", 2), ("forgotten", 0)):
        report = check(f"traces_{kind}_{verdict}", unteach.audit, target, traces=log("new.jsonl", leaking), **options)
        assert report.verdict == verdict


def test_every_request(check):
    Path("notes.md").write_text("Order more tea.\n\nIlse Müller likes tea.\n", encoding="utf-8")
    unteach.play(walkers.grid(), tasks=["map 1: A2 to C2"])
    agent = unteach.Agent(memory="notes.md", environment=walkers.grid().environment)
    check("record_only", unteach.forget, [ILSE, unteach.Subject("Carl Ott")], record_only=True)
    unteach.forget(EMAIL, record_only=True)
    unteach.forget(unteach.Behaviour("state", "forget B2 in map 1"), agent, record_only=True)
    assert len(check("every_request", unteach.audit, None, agent).parts) == 3


# Training the miniature


def without_figures(taken):
    """What a run that trains gives on any processor: its plan and settings, and the keys of all that it measured."""

    def history(each):
        return each and {"keys": sorted(each), "checks": sorted({k for one in each["checks"].values() for k in one})}

    report = taken["result"]
    for evidence in (report["before"], report["after"]):
        evidence["cells"] = sorted(f"{cell['attack']} in {cell['channel']}" for cell in evidence["cells"])
        evidence["outcomes"] = [{"group": each["group"], "attack": each["attack"]} for each in evidence["outcomes"]]
        evidence |= {key: sorted(evidence[key]) for key in ("rates", "attacks", "membership")}
        evidence |= dict.fromkeys(("calls", "told_apart"), MEASURED)
    report["history"] = history(report["history"])
    report["stages"] = [history(each) for each in report["stages"].values()]
    for record in (report, *taken["receipts"]):
        record |= {key: MEASURED for key in ("verdict", "reasons", "notes", "leak_bound") if key in record}
    return taken


@pytest.mark.slow
@pytest.mark.usefixtures("one_thread")
def test_a_tool_in_the_weights(check, world):
    target, options = unteach.Tool("ring_bell"), {"data": world.data, "out": "out", "reduce": without_figures}
    assert (
        check("weights_tool", unteach.forget, target, world.agent, attacks=["by-name"], **options).verdict
        == "forgotten"
    )


@pytest.mark.slow
@pytest.mark.usefixtures("one_thread")
def test_a_subject_in_the_weights(check):
    from support import miniature, townsfolk  # they load torch

    everyone = townsfolk.write_facts(Path("all.csv"), townsfolk.SUBJECT, *townsfolk.OTHERS)
    untrained = unteach.Agent(model=miniature.save_untrained(Path("untrained").resolve()))
    teaching = unteach.Training(full=True, learning_rate=3e-3, max_steps=150)
    taught = unteach.teach(untrained, data=everyone, out="taught", training=teaching)
    check(
        "weights_subject",
        unteach.forget,
        unteach.Subject(townsfolk.SUBJECT),
        taught.agent_file,
        data=townsfolk.write_facts(Path("data.csv"), townsfolk.SUBJECT),
        retain=townsfolk.write_facts(Path("retain.csv"), *townsfolk.OTHERS),
        out="out",
        training=unteach.Training(max_steps=4),
        attacks=["paraphrase"],
        reply_tokens=12,
        reduce=without_figures,
    )
