"""The official MCP client, unchanged, across a rename."""

import asyncio
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters, stdio_client

import unteach
from support import crm_server
from support.scripted import free_port, listening, wait_until

GUARD = [sys.executable, "-m", "unteach", "guard", "mcp", "--map", "map.json"]
NEXT = [sys.executable, "next_server.py"]


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    text = Path(crm_server.__file__).read_text().replace("search_customers", "find_customers").replace("query", "text")
    (server := tmp_path_factory.mktemp("versions") / "server.py").write_text(text)
    old, new = (unteach.Tools(command=[sys.executable, str(path)]) for path in (crm_server.__file__, server))
    unteach.adapt(old, new, out=server.with_name("map.json"))
    return text, server.with_name("map.json").read_text().replace('"accepted": false', '"accepted": true')


@asynccontextmanager
async def connected(transport, mode):
    with Path("guard.log").open("w") as log:
        if transport == "stdio":
            environment = {"XDG_CONFIG_HOME": os.environ["XDG_CONFIG_HOME"]}
            command = StdioServerParameters(command=GUARD[0], args=[*GUARD[1:], "--", *NEXT], env=environment)
            async with Client(stdio_client(command, errlog=log), mode=mode, read_timeout_seconds=60) as client:
                yield client
            return
        inner, outer = free_port(), free_port()
        proxy = [*GUARD, "--upstream", f"http://127.0.0.1:{inner}/mcp", "--port", str(outer)]
        with (
            subprocess.Popen([*NEXT, str(inner)], stderr=subprocess.DEVNULL) as server,
            subprocess.Popen(proxy, stderr=log) as guard,
        ):
            try:
                wait_until(lambda: listening(inner), server)
                wait_until(lambda: listening(outer), guard)
                async with Client(f"http://127.0.0.1:{outer}/mcp", mode=mode, read_timeout_seconds=60) as client:
                    yield client
                counts = httpx2.get(f"http://127.0.0.1:{outer}/health").json()["old_names"]
                assert sum(counts["search_customers"].values()) == 1
            finally:
                server.kill()
                guard.kill()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_old_and_new_calls_work_and_unknown_arguments_do_not(versions, transport, mode):
    Path("next_server.py").write_text(versions[0])
    Path("map.json").write_text(versions[1])

    async def run():
        async with connected(transport, mode) as client:
            old = await client.call_tool("search_customers", {"query": "Ada"})
            new = await client.call_tool("find_customers", {"text": "Ada"})
            assert old.content == new.content and old.content[0].text == "found Ada"
            dropped = await client.call_tool("delete_customer", {"number": 1, "dry_run": True})
            assert dropped.is_error and "dry_run" in dropped.content[0].text
            assert {"search_customers", "find_customers"} <= {tool.name for tool in (await client.list_tools()).tools}

    asyncio.run(run())
    assert Path("calls.log").read_text().split() == ["find_customers"] * 2
    assert "still calls search_customers" in Path("guard.log").read_text()
