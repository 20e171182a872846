"""What the docs show is what the product takes."""

import json
import re
import shlex
import shutil
from pathlib import Path

import gymnasium
import openai
import pytest
import yaml

import unteach
from support import guards
from support.docs import PAGES, ROOT, blocks, run, shell_lines, written
from support.surface import commands
from unteach.agent.file import read_agent
from unteach.data.examples import read_examples
from unteach.score.rates import SUBJECT_MEASURES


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor


def test_the_readmes_output_is_that_of_the_saved_demo():
    saved = json.loads((ROOT / "benchmarks/results/demo.json").read_text("utf-8"))["metrics"]["customer"]
    names = {measure.label: name for name, measure in SUBJECT_MEASURES.items()}
    (shown,) = blocks(PAGES[0], "text")
    rows = re.findall(r"^  (.+?)  +\d+% \((.+?)\) +\d+% \((.+?)\)$", shown, re.M)
    assert shown.startswith(f"Verdict: {saved['verdict']}; hidden, not erased ") and len(rows) == 5
    for label, *counts in rows:
        assert counts == ["{hits}/{total}".format(**saved[when][names[label]]) for when in ("before", "after")]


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
    exec(blocks("reference.md", "python")[0].replace("issue_refund", "ring_bell"), {})  # the miniature's tool
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["forgotten", "forgotten"]
    assert Path("my-model-v2/config.json").exists() and Path("state/notes.md").read_text().strip() == "Bob likes tea."


def test_an_environment_behind_the_guard():
    unteach.forget(unteach.Tool("issue_refund"), record_only=True)
    done = run("environments.md", gymnasium=gymnasium)
    assert done.env.reset(seed=0)[0] == 0 and done.system_message.startswith("Cross the lake.")
