"""What the proxies cost, with the official clients. Run as a script, it is one of the servers behind them."""

import asyncio
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, contextmanager
from itertools import product
from pathlib import Path

import openai
import psutil
import uvicorn
from mcp import Client, StdioServerParameters, stdio_client
from mcp.server.mcpserver import MCPServer

SELF = [sys.executable, __file__]
GUARD = [sys.executable, "-m", "unteach", "guard"]
CALLS = {200: 600, 2_000: 600, 20_000: 200, 200_000: 60}
TURN = 20
STREAMS, WAVES, WORDS = 200, 10, 60


def mcp_calls(passages):
    """The result is real prose, and the SDK sends it twice: as text and as a structure."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as prose:
        prose.write("\n\n".join(text for source, text in passages if source == "hotpotqa"))
        prose.flush()
        server = [*SELF, "mcp", prose.name]
        commands = (server, [*GUARD, "mcp", "--", *server])
        pipes = [StdioServerParameters(command=each[0], args=each[1:], env=dict(os.environ)) for each in commands]
        with Path(os.devnull).open("w") as log:
            results = {"stdio": asyncio.run(_compare([stdio_client(pipe, errlog=log) for pipe in pipes]))}
        with _serving(server) as url, _guard("mcp", f"{url}/mcp") as (guarded, _):
            return results | {"http": asyncio.run(_compare([f"{url}/mcp", guarded]))}


async def _compare(servers):
    results = {}
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(Client(server)) for server in servers]
        for size, calls in CALLS.items():
            seconds, replies = ([], []), ([], [])
            # The two take turns, twenty calls each, since the machine's speed drifts. The first turn warms up.
            for first, side in product(range(-TURN, calls, TURN), (0, 1)):
                for number in range(first, first + TURN):
                    started = time.perf_counter()
                    reply = await clients[side].call_tool("read", {"start": abs(number) * 397, "size": size})
                    seconds[side].append(time.perf_counter() - started)
                    replies[side].append(hash(reply.content[0].text))
            altered = sum(one != other for one, other in zip(*replies, strict=True))
            direct, guarded = (statistics.median(times[TURN:]) * 1_000 for times in seconds)
            ratio = round(guarded / direct, 2)
            results[size] = {"calls": calls, "direct_ms": round(direct, 2), "guarded_ms": round(guarded, 2)}
            results[size] |= {"ratio": ratio, "results_altered": altered}
    return results


def streams(name):
    """Waves of streams that are all open at once. Each has words of its own, and a paragraph that names a subject."""

    async def one(client, tag):
        stream = await client.chat.completions.create(
            model=tag, messages=[{"role": "user", "content": "Go"}], stream=True
        )
        said = "".join([chunk.choices[0].delta.content or "" async for chunk in stream])
        return said == "".join(_words(tag, "")).replace("\n\n\n\n", "\n\n")

    async def wave(url, number):
        async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
            return sum(await asyncio.gather(*(one(client, f"w{number}s{each}") for each in range(STREAMS))))

    with _serving([*SELF, "model", name]) as upstream, _guard("openai", f"{upstream}/v1") as (url, guard):
        whole, megabytes, started = 0, [], time.perf_counter()
        for number in range(WAVES):
            whole += asyncio.run(wave(url, number))
            megabytes.append(round(psutil.Process(guard.pid).memory_info().rss / 1024**2, 1))
    sizes = {"at_once": STREAMS, "streams": STREAMS * WAVES, "chunks_each": len(_words("", name))}
    return sizes | {"exactly_right": whole, "seconds": round(time.perf_counter() - started, 1), "guard_mb": megabytes}


def _words(tag, name):
    words = [f" {tag}n{number}" for number in range(WORDS // 2)]
    theirs = [name[:3], name[3:], " is at", " home."] if name else []
    return ["It", *words, "\n\n", *theirs, "\n\n", "So", *words]


@contextmanager
def _serving(command):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with subprocess.Popen([*command, str(port)]) as server:
        try:
            while server.poll() is None and not psutil.Process(server.pid).net_connections():
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@contextmanager
def _guard(kind, upstream):
    with subprocess.Popen(
        [*GUARD, kind, "--upstream", upstream, "--port", "0", "--json"], stdout=subprocess.PIPE
    ) as guard:
        try:
            yield json.loads(guard.stdout.readline())["url"], guard
        finally:
            guard.terminate()


def _serve_mcp(file, port=None):
    server, prose = MCPServer("prose", log_level="ERROR"), Path(file).read_bytes()

    @server.tool()
    def read(start: int, size: int) -> str:
        return prose[start % 200_000 :][:size].decode(errors="ignore")

    server.run("streamable-http", host="127.0.0.1", port=int(port)) if port else server.run()


def _serve_model(name, port):
    barrier = asyncio.Barrier(STREAMS)

    async def app(scope, receive, send):
        tag = json.loads((await receive())["body"])["model"]
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/event-stream")]})
        await barrier.wait()
        for word in [*_words(tag, name), None]:
            choice = {"index": 0, "delta": {"content": word}, "finish_reason": None if word else "stop"}
            chunk = {"id": tag, "object": "chat.completion.chunk", "created": 0, "model": tag, "choices": [choice]}
            await send(
                {"type": "http.response.body", "body": f"data: {json.dumps(chunk)}\n\n".encode(), "more_body": True}
            )
            await asyncio.sleep(0.05)
        await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})

    uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="error", lifespan="off", timeout_keep_alive=60)


if __name__ == "__main__":
    {"mcp": _serve_mcp, "model": _serve_model}[sys.argv[1]](*sys.argv[2:])
