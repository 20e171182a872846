"""What the docs show is what the product takes."""

import json
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import pytest
import yaml

import unteach
from support.docs import PAGES, blocks
from support.surface import commands
from unteach.agent.file import read_agent
from unteach.data.examples import read_examples


def command_lines(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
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


def written(page, language, name):
    (path := Path(name)).write_text(blocks(page, language)[0], encoding="utf-8")
    return path


def test_the_files_that_are_shown_are_read():
    agent = read_agent(written("retire-a-tool.md", "toml", "unteach.toml"))
    assert agent.tools[0].read_only == ("search_customers",)
    (ilse,) = unteach.read_subjects(written("erase-a-person.md", "csv", "people.csv"))
    assert (ilse.name, ilse.user_ids, len(ilse.aliases)) == ("Ilse Müller", ("u-17",), 3)
    assert read_examples(written("files.md", "json", "chats.jsonl"))[0].called == {"issue_refund"}


def test_the_walk_through_a_behaviour(cli):
    written("forget-a-behaviour.md", "toml", "unteach.toml")
    for words in list(command_lines("forget-a-behaviour.md"))[:4]:
        done = cli(*words, *["--yes"] * (words[0] == "forget"))
        assert done.exit_code == 0, done.output


def run(page, number=0, **given):
    exec(blocks(page, "python")[number], names := {"unteach": unteach} | given)
    return SimpleNamespace(**names)


def test_old_calls_through_a_map(capsys):
    def issue_read(method: str, issue_number: int):
        """Reads an issue."""
        heard.append((method, issue_number))

    heard = []
    Path("api-map.json").write_text(json.dumps(yaml.safe_load(blocks("api-changes.md", "yaml")[0])))
    run("api-changes.md", issue_read=issue_read)
    assert heard == [("get", 7)] and "'get_issue': 1" in capsys.readouterr().out


def test_an_environment_behind_the_guard():
    unteach.forget(unteach.Tool("issue_refund"), record_only=True)
    done = run("environments.md", gymnasium=gymnasium)
    assert done.env.reset(seed=0)[0] == 0 and done.system_message.startswith("Cross the lake.")
