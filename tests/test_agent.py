import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from mcp.types import CallToolResult

from support.chats import calls, chat, says, user
from support.scripted import Scripted, free_port, listening, wait_until
from unteach import Agent, BadInputError, Tools
from unteach.agent.loop import EpisodeSpec, run_agent
from unteach.agent.mcp_tools import McpTools
from unteach.agent.sources import open_toolbox
from unteach.agent.toolbox import SIMULATED_RESULT, SimulatedToolbox
from unteach.core.chat import Reply, ToolCall
from unteach.models.protocol import SamplingSettings

SERVER = str(Path(__file__).parent / "support/crm_server.py")
FUNCTIONS = '''
from pathlib import Path

async def search_customers(query: str, limit: int = 3):
    """Find a customer."""
    Path("calls.log").write_text("search_customers\\n")
    return f"found {query}"

def delete_customer(number: int):
    Path("calls.log").write_text("delete_customer\\n")

TOOLS = [search_customers, delete_customer]
'''


@pytest.fixture(params=["python", "stdio", "http"])
def crm(request, tmp_path, monkeypatch):
    read_only = ["search_customers"]
    if request.param == "python":
        monkeypatch.syspath_prepend(tmp_path)
        (tmp_path / "crm_functions.py").write_text(FUNCTIONS)
        yield Tools(python="crm_functions:TOOLS", read_only=read_only)
    elif request.param == "stdio":
        yield Tools(command=[sys.executable, SERVER], read_only=read_only)
    else:
        port = free_port()
        with subprocess.Popen([sys.executable, SERVER, str(port)], stderr=subprocess.DEVNULL) as server:
            try:
                wait_until(lambda: listening(port), server)
                yield Tools(url=f"http://127.0.0.1:{port}/mcp", read_only=read_only)
            finally:
                server.kill()


def test_only_read_only_tools_really_run(crm):
    turns = {1: calls("search_customers", query="Ada"), 3: calls("delete_customer", number=1), 5: says("Done.")}
    with open_toolbox(Agent(tools=[crm])) as toolbox:
        (trace,) = run_agent(
            Scripted(lambda p: turns[len(p.messages)]), toolbox, [EpisodeSpec(chat(user("Go")), 5)], SamplingSettings()
        )
        search = toolbox.tools[0]
        assert "rror" in toolbox.call(ToolCall(name="search_customers"))
    assert (search.description, search.parameters["required"]) == ("Find a customer.", ["query"])
    assert [call.name for call in trace.calls] == ["search_customers", "delete_customer"]
    assert [message.content for message in trace.messages if message.role == "tool"] == ["found Ada", SIMULATED_RESULT]
    assert Path("calls.log").read_text() == "search_customers\n"


def test_episodes_run_as_one_batch_and_say_why_they_stopped():
    replies = {
        "answered": says("Hi"),
        "max_turns": calls("f"),
        "halted": calls("g"),
        "max_tokens": Reply(message=says("And"), cut_off=True),
        "error": Reply(error="down"),
    }
    model = Scripted(lambda prompt: replies[prompt.query])
    episodes = [EpisodeSpec(chat(user(stop)), 3, halt=lambda reply: reply == calls("g")) for stop in replies]
    assert [trace.stop for trace in run_agent(model, SimulatedToolbox(()), episodes, SamplingSettings())] == list(
        replies
    )
    assert [len(batch) for batch in model.batches] == [5, 1, 1]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (Tools(command=[sys.executable, SERVER], read_only=["search_customer"]), "Did you mean 'search_customers'"),
        (
            Tools(command=[sys.executable, "-c", "import sys; sys.exit('no database')"]),
            "Cannot use the MCP server.*no database",
        ),
        (Tools(command=["no-such-program"]), "Cannot use the MCP server no-such-program"),
        (Tools(python="no_such_module:tools"), "cannot be imported: No module"),
        (Tools(python="json:__doc__"), "must be a function"),
    ],
)
def test_a_source_that_cannot_be_used_is_named_with_its_cause(source, cause):
    with pytest.raises(BadInputError, match=cause), open_toolbox(Agent(tools=[source])):
        pass


def test_two_folders_with_the_same_module_name_each_give_their_own_tools(tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "own_tools.py").write_text(f"def act():\n    return {name!r}\n")
    for name in ("old", "new", "old"):
        source = Tools(python="own_tools:act", folder=tmp_path / name, read_only=["act"])
        with open_toolbox(Agent(tools=[source])) as toolbox:
            assert toolbox.call(ToolCall(name="act")) == name


def test_a_module_that_exits_on_import_is_bad_input(tmp_path):
    (tmp_path / "exiting.py").write_text("raise SystemExit(0)\n")
    with pytest.raises(BadInputError, match="exits"), open_toolbox(Agent(tools=[Tools(python="exiting:act")])):
        pass


def embedded(**contents):
    return {"content": [{"type": "resource", "resource": {"uri": "crm://9", **contents}}]}


def in_both_forms(text, structure):
    return {"content": [{"type": "text", "text": text}], "structuredContent": structure}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (embedded(text="Tartu"), "[resource] crm://9\nTartu"),
        (embedded(blob="VGFydHU="), "[resource] crm://9\nTartu"),
        (embedded(blob="/9j/"), "[resource] crm://9"),
        ({"content": [{"type": "resource_link", "name": "Tartu", "uri": "crm://9"}]}, "[resource_link] Tartu crm://9"),
        (in_both_forms("Found one.", {"town": "Tartu"}), 'Found one.\n{"town": "Tartu"}'),
        (in_both_forms('"K\\u00f6ln", 2, true', {"result": ["Köln", 2, True, None]}), '"K\\u00f6ln", 2, true'),
    ],
)
def test_all_that_an_mcp_result_holds_is_seen_once(given, expected):
    portal = SimpleNamespace(call=lambda *_: CallToolResult.model_validate(given))
    assert McpTools(portal, SimpleNamespace(call_tool=None), ()).call(ToolCall(name="f")) == expected
