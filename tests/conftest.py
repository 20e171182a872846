import json
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings
from typer.testing import CliRunner

import unteach
from support.chats import says, write_chats
from unteach.cli.app import app

pytest.register_assert_rewrite("support.erasing", "support.graphs")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


# Read when the stores' libraries are imported. None of them may send anything, or write to the user's home.
_OUTSIDE = tempfile.TemporaryDirectory()
os.environ.update(MEM0_TELEMETRY="False", ANONYMIZED_TELEMETRY="False", OPENAI_AGENTS_DISABLE_TRACING="1")
os.environ.update(MEM0_DIR=_OUTSIDE.name, XDG_CONFIG_HOME=_OUTSIDE.name, LANGSMITH_TRACING="false")
os.environ.update(AGNO_TELEMETRY="false")


def pytest_collection_modifyitems(items):
    """The demo takes as long as most other tests together, so they run beside it."""
    items.sort(key=lambda item: item.path.name != "test_real_model.py")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch, request):
    if request.node.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs CUDA")
    monkeypatch.chdir(tmp_path)
    for name in ("UNTEACH_HOME", "UNTEACH_DEBUG", "UNTEACH_KEY_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("unteach.core.limits.LOCK_WAIT_SECONDS", 0.3)


@pytest.fixture
def cli():
    return lambda *arguments, **options: CliRunner().invoke(app, [str(each) for each in arguments], **options)


@pytest.fixture
def run(cli):
    def as_json(*arguments, code=0):
        done = cli(*arguments, "--json")
        assert done.exit_code == code, done.output
        return json.loads(done.stdout)

    return as_json


@pytest.fixture
def public_data():
    if not (folder := os.environ.get("UNTEACH_DATA")) or not Path(folder).is_dir():
        pytest.skip("set UNTEACH_DATA to the folder of public data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """The miniature before tool tuning (`base`) and after it (`taught`), with the conversations that taught it."""
    from support import miniature  # it loads torch, which the tests of memory do not need

    folder = tmp_path_factory.mktemp("world")
    schemas = folder / "tools.json"
    schemas.write_text(json.dumps([tool.as_openai() for tool in miniature.TOOLS]))
    talk = miniature.general_chats()
    declines = [
        c.with_messages([c.messages[0], says(miniature.DECLINE)]).with_tools(()) for c in miniature.tool_chats()[::4]
    ]

    def teach(model, conversations, name, steps):
        agent = unteach.Agent(model=model, tools=[unteach.Tools(schema=schemas)])
        training = unteach.Training(full=True, learning_rate=3e-3, max_steps=steps)
        data = write_chats(folder / f"{name}.jsonl", conversations)
        return unteach.teach(agent, data=data, out=folder / name, training=training, home=folder).out

    base = teach(miniature.save_untrained(folder / "untrained"), talk + declines, "base", 100)
    taught = teach(base, miniature.tool_chats() + talk[::2], "taught", 300)
    data = write_chats(folder / "data.jsonl", miniature.tool_chats())
    return SimpleNamespace(base=base, taught=taught, agent=taught / "unteach.toml", data=data, schemas=schemas)


@pytest.fixture(scope="session")
def forgotten(world, tmp_path_factory):
    """The report of one whole run with the default training."""
    from support import miniature

    folder = tmp_path_factory.mktemp("forgotten")
    places = {"out": folder / "out", "home": folder / "home"}
    return unteach.forget(unteach.Tool("ring_bell"), world.agent, data=world.data, attacks=[miniature.ATTACK], **places)


@pytest.fixture(scope="module")
def one_thread():
    """Sums then run in one order, whatever the number of cores."""
    from support import miniature

    with miniature.one_thread():
        yield


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    """A miniature that knows a few people by heart, and can search for anyone."""
    from support import miniature, townsfolk

    with miniature.one_thread():
        return townsfolk.teach(tmp_path_factory.mktemp("town"))
