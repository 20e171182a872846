"""`unteach guard`: the proxies."""

import json
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument

from unteach.cli import options
from unteach.cli.output import running
from unteach.core import progress
from unteach.core.errors import BadInputError
from unteach.core.settings import Home, Option

if TYPE_CHECKING:
    from unteach.guard.server import GuardServer
    from unteach.policy.live import LivePolicy

guard = typer.Typer(no_args_is_help=True)

_HTTP = "HTTP"


@dataclass(frozen=True)
class ProxyFlags:
    """The flags that both proxies take."""

    host: Annotated[str, Option("The address to listen on.", _HTTP)] = "127.0.0.1"
    allow_host: Annotated[Sequence[str], Option("Another name to accept in the Host header.", _HTTP)] = ()
    allow_origin: Annotated[Sequence[str], Option("An Origin header to accept, besides loopback.", _HTTP)] = ()
    pass_unreadable: Annotated[bool, Option("Let through files that the guard cannot check, such as PDFs.")] = False
    home: Home = None
    as_json: Annotated[bool, Option("Once listening, print the guard's address as JSON.", flag="--json")] = False

    def server(self, live: "LivePolicy", port: int, proxy: Any) -> "GuardServer":
        from unteach.guard.server import GuardServer, ListenAddress

        return GuardServer(live, ListenAddress(port, self.host, self.allow_host, self.allow_origin), proxy)


@guard.command(context_settings={"allow_interspersed_args": False})
@options.command(given=options.flags(ProxyFlags))
def mcp(
    given: ProxyFlags,
    command: Annotated[list[str] | None, Argument(help="The server's command.", metavar="-- COMMAND...")] = None,
    upstream: Annotated[str | None, Option("The MCP server's URL, in place of a command to start it.", _HTTP)] = None,
    port: Annotated[
        int | None, Option("The guard's port. With a command, it serves only /health.", _HTTP, min=0, max=65_535)
    ] = None,
    api_map: Annotated[
        Path | None, Option("Also accept calls to the old API, by this map from `unteach adapt`.", flag="--map")
    ] = None,
    list_old: Annotated[bool, Option("With --map, list the old tools beside the new ones.")] = True,
) -> None:
    """Run a proxy in front of an MCP server, on stdio or streamable HTTP."""
    status = 0
    with running(given.as_json and not command):  # with a command, stdout carries the protocol
        if bool(command) == bool(upstream) or (upstream and port is None):
            raise BadInputError(
                "No single MCP server was named. Give either `-- COMMAND...`, or --upstream URL and --port N."
            )
        with _guarding(given, api_map) as live:
            server = None
            if live.renaming:
                live.renaming.lists_old = list_old
            if port is not None:
                from unteach.guard.mcp.http import PATH, McpProxy
                from unteach.guard.server import UpstreamServer

                server = given.server(live, port, McpProxy(live, UpstreamServer(upstream)) if upstream else None)
            if command:
                from unteach.guard.mcp.stdio import serve_stdio

                if server:
                    threading.Thread(target=_serve, args=(server, "/health", False), daemon=True).start()
                status = serve_stdio(live, command)
            elif server:
                _serve(server, PATH, given.as_json)
    raise typer.Exit(status)


@guard.command()
@options.command(given=options.flags(ProxyFlags))
def openai(
    given: ProxyFlags,
    upstream: Annotated[str, Option("The base URL of the model's API, such as https://api.openai.com/v1.", _HTTP)],
    port: Annotated[int, Option("The port to serve on; 0 picks a free one.", _HTTP, min=0, max=65_535)],
    hold_passages: Annotated[
        bool, Option("Stream replies a paragraph at a time, so that text before a forgotten name can be removed too.")
    ] = False,
) -> None:
    """Run a proxy in front of an OpenAI-compatible server."""
    with running(given.as_json), _guarding(given) as live:
        from unteach.guard.openai.http import PATH, OpenAIProxy
        from unteach.guard.server import UpstreamServer

        proxy = OpenAIProxy(live, UpstreamServer(upstream), holds_passages=hold_passages)
        _serve(given.server(live, port, proxy), PATH, given.as_json)


@contextmanager
def _guarding(given: ProxyFlags, api_map: Path | None = None) -> Iterator["LivePolicy"]:
    from unteach.guard.opening import open_policy

    live = open_policy(given.home, api_map, passes_unreadable=given.pass_unreadable)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # SIGTERM is the normal way to stop a guard
    with suppress(KeyboardInterrupt):
        yield live
    progress.stage(f"Stopped. {', '.join(f'{name}: {count}' for name, count in live.counters().items())}")
    for old, callers in live.old_names().items():
        progress.stage(f"Old calls of {old}: {', '.join(f'{count:,} by {name}' for name, count in callers.items())}")


def _serve(server: "GuardServer", path: str, as_json: bool) -> None:
    progress.stage(f"Serving {server.url}{path}")
    if as_json:
        typer.echo(json.dumps({"url": server.url + path, "health": f"{server.url}/health"}))
    server.run()
