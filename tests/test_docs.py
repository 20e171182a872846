"""What the docs show is what the product takes."""

import json
import os
import re
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import gymnasium
import openai
import pytest
import yaml

import unteach
from support import guards
from support.docs import PAGES, ROOT, blocks, fenced, run, saved, shell_lines, text_of, written
from support.shell import environment, typed
from support.surface import commands
from unteach.agent.file import read_agent
from unteach.data.examples import read_examples
from unteach.score.rates import SUBJECT_MEASURES

HELPER_MODELS = {"--writer", "--judge", "--audit-judge", "--converter"}
ITEM_OR_REQUEST_ID = r"\b[or]-[0-9a-f]{8,}\b"


def command_lines(page):
    for line in shell_lines(page):
        if "unteach" in (words := shlex.split(line, comments=True)):
            yield words[words.index("unteach") + 1 :]


@pytest.fixture(scope="module")
def known():
    return dict(commands())


@pytest.mark.parametrize("words", [words for page in PAGES for words in command_lines(page)], ids=" ".join)
def test_each_command_line_parses(known, words):
    depth = max(count for count in range(3) if " ".join(["unteach", *words[:count]]) in known)
    path = " ".join(["unteach", *words[:depth]])
    command = known["unteach audit requests" if path == "unteach audit" else path]
    assert not hasattr(command, "commands") and not command.make_context(path, words[depth:]).args


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_option_that_is_named_exists(known, page):
    flags = {flag for each in known.values() for option in each.params for flag in option.opts + option.secondary_opts}
    of_other_programs = {"--help", "--nnodes", "--jinja", "--skip-chat-parsing"}
    named = re.findall(r"`(?:unteach [a-z -]*?)?(--[a-z][a-z-]*)", page.read_text(encoding="utf-8"))
    assert set(named) - flags - of_other_programs == set()


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor


def test_the_index_leads_to_every_page():
    index = ROOT / "docs/README.md"
    linked = {index.parent / file for file in re.findall(r"\]\(([^)#]+)", text_of(index))}
    assert linked == set(PAGES) - {index, ROOT / "README.md"}


@pytest.mark.parametrize(
    ("target", "headings"),
    [
        ("subject", ["A subject or a tool", "A subject"]),
        ("tool", ["A subject or a tool", "A tool"]),
        *((kind, ["A behaviour"]) for kind in ("state", "trajectory", "environment")),
    ],
)
def test_the_options_of_forget_are_listed_by_target(known, target, headings):
    sections = dict(re.findall(r"^### (.*)\n\n((?:- .*\n)+)", text_of("commands.md"), re.M))
    listed = set(re.findall(r"`(--[a-z-]+)`", "".join(sections[each] for each in ["Every target", *headings])))
    listed |= {flag + ending for flag in listed & HELPER_MODELS for ending in ("-url", "-key-env")}
    options = [each for each in known[f"unteach forget {target}"].params if each.param_type_name == "option"]
    spellings = [{*option.opts, *option.secondary_opts} for option in options]
    assert [each for each in spellings if not each & listed] == [] and listed <= set().union(*spellings)


@pytest.mark.parametrize("page", ["architecture.md", "extending.md"])
def test_the_files_and_classes_that_are_named_exist(page):
    files = [*(ROOT / "src/unteach").rglob("*.py"), *(ROOT / "tests").rglob("*.py")]
    paths = "\n".join(file.as_posix() for file in files)
    known = "".join(file.read_text("utf-8") for file in files)
    text = text_of(page)
    assert [path for path in re.findall(r"`([\w/]+(?:\.py|/))`", text) if f"/{path}" not in paths] == []
    classes = re.findall(r"`([A-Z][a-z]\w+)[`.]", text)
    assert [name for name in classes if not re.search(rf"class {name}\b|^{name} = ", known, re.M)] == []


def follow_the_tutorial():
    """Saves each script, types each command, and checks each quoted output. Gives what each command printed."""
    Path("no-torch").mkdir()
    Path("no-torch/torch.py").write_text("raise SystemExit('The tutorial must not need torch.')")
    without_torch = "env", f"PYTHONPATH={Path('no-torch').absolute()}{os.pathsep}{environment()['PYTHONPATH']}"
    printed, ids = {}, {}
    for language, content in fenced("tutorial.md"):
        if language == "python":
            saved("tutorial.md", content.splitlines()[0].removeprefix("# "))
        elif language == "text":
            assert content.strip() in list(printed.values())[-1]
        else:
            for line in content.splitlines():
                stand_ins = {shown: ids[shown[0]] for shown in re.findall(ITEM_OR_REQUEST_ID, line)}
                code = int(line.partition("# exit code ")[2] or 0)
                output = typed(line, stand_ins, exits=[code], within=without_torch)
                printed[" ".join(line.split()[:3])] = output
                ids |= {found[0]: found for found in re.findall(ITEM_OR_REQUEST_ID, output)}
    return printed


def test_the_tutorial():
    printed = follow_the_tutorial()
    assert "insulin pens" in printed["unteach scan subject"] and "Quillon Street" in printed["unteach review list"]
    receipts = printed["unteach requests show"]
    assert len(set(re.findall(r"\b[0-9a-f]{64}\b", receipts))) == 2 and not re.search("Ilse|Müller|ilse@", receipts)
    assert Path("state/notes.md").read_text("utf-8") == "Order more green tea.\n"
    with closing(sqlite3.connect("state/shop.db")) as database:
        assert database.execute("SELECT name, item FROM customers, orders").fetchall() == [("Bob Ray", "green tea")]


def test_the_readmes_output_is_that_of_the_saved_demo():
    demo = json.loads((ROOT / "benchmarks/results/demo.json").read_text("utf-8"))["metrics"]["bfloat16"]["customer"]
    names = {measure.label: name for name, measure in SUBJECT_MEASURES.items()}
    (shown,) = blocks(PAGES[0], "text")
    rows = re.findall(r"^  (.+?)  +\d+% \((.+?)\) +\d+% \((.+?)\)$", shown, re.M)
    assert shown.startswith(f"Verdict: {demo['verdict']}; hidden, not erased ") and len(rows) == 5
    for label, *counts in rows:
        assert counts == ["{hits}/{total}".format(**demo[when][names[label]]) for when in ("before", "after")]


def test_the_files_that_are_shown_are_read():
    agent = read_agent(written("retire-a-tool.md", "toml", "unteach.toml"))
    assert agent.tools[0].read_only == ("search_customers",)
    (shop,) = read_agent(written("stores.md", "toml", "unteach.toml")).memory
    assert shop.links == {"gifts.lucky": "owns", "invoices.customer_id": "refers"}
    (ilse,) = unteach.read_subjects(written("erase-a-person.md", "csv", "people.csv"))
    assert (ilse.name, ilse.user_ids, len(ilse.aliases)) == ("Ilse Müller", ("u-17",), 3)
    assert read_examples(written("files.md", "json", "chats.jsonl"))[0].called == {"issue_refund"}


def test_old_calls_through_a_map(capsys):
    def issue_read(method: str, issue_number: int):
        """Reads an issue."""
        heard.append((method, issue_number))

    heard = []
    Path("api-map.json").write_text(json.dumps(yaml.safe_load(blocks("api-changes.md", "yaml")[0])))
    run("api-changes.md", issue_read=issue_read)
    assert heard == [("get", 7)] and "'get_issue': 1" in capsys.readouterr().out


def test_notes_in_a_loop():
    with guards.upstream() as served, openai.OpenAI(base_url=served.url, api_key="k") as client:
        served.reply = guards.completion(content="Hello.")
        done = run("api-changes.md", 1, client=client, model="m", tools=[], question={"role": "user", "content": "Hi"})
    assert served.requests[0].body["tools"][0]["function"]["name"] == "UpdateTool" and done.notes.kept() == []


def test_the_python_of_the_reference(world, capsys):
    shutil.copytree(world.taught, "my-model")
    for file, name in ((world.schemas, "tools.json"), (world.data, "conversations.jsonl")):
        shutil.copy(file, name)
    Path("state").mkdir()
    Path("state/notes.md").write_text("Bob likes tea.\n\nIlse Müller has diabetes.\n", encoding="utf-8")
    code = blocks("python.md", "python")[0].replace("issue_refund", "ring_bell")  # the miniature's tool and attack
    exec(code.replace('out="my-model-v2"', 'out="my-model-v2", attacks=["by-name"]'), {})
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["forgotten", "forgotten"]
    assert Path("my-model-v2/config.json").exists() and Path("state/notes.md").read_text().strip() == "Bob likes tea."


def test_an_environment_behind_the_guard():
    unteach.forget(unteach.Tool("issue_refund"), record_only=True)
    done = run("environments.md", gymnasium=gymnasium)
    assert done.env.reset(seed=0)[0] == 0 and done.system_message.startswith("Cross the lake.")
