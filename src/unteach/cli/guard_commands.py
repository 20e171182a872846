"""`unteach guard`: the proxies."""

import json
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from unteach.cli import options
from unteach.cli.output import running
from unteach.core import progress
from unteach.core.errors import BadInputError

if TYPE_CHECKING:
    from unteach.guard.server import GuardServer
    from unteach.policy.live import LivePolicy

guard = typer.Typer(no_args_is_help=True)

_HTTP = "HTTP"

Host = Annotated[str, Option(help="The address to listen on.", rich_help_panel=_HTTP)]
AllowHost = Annotated[list[str] | None, Option(help="Another name to accept as the Host.", rich_help_panel=_HTTP)]
AllowOrigin = Annotated[list[str] | None, Option(help="An Origin to accept, beside loopback.", rich_help_panel=_HTTP)]
PassUnreadable = Annotated[
    bool, Option("--pass-unreadable", help="Let through PDFs and other files that cannot be checked.")
]
PrintAddress = Annotated[bool, Option("--json", help="Print the address as one JSON object, once it is served.")]


@guard.command(context_settings={"allow_interspersed_args": False})
def mcp(
    command: Annotated[list[str] | None, Argument(help="The server's command.", metavar="-- COMMAND...")] = None,
    upstream: Annotated[
        str | None, Option(help="The server's URL, in place of a command.", rich_help_panel=_HTTP)
    ] = None,
    port: Annotated[
        int | None,
        Option(min=0, max=65_535, help="The port to serve on; with a command, /health alone.", rich_help_panel=_HTTP),
    ] = None,
    api_map: Annotated[
        Path | None, Option("--map", help="Take old calls too, by this map from `unteach adapt`.")
    ] = None,
    list_old: Annotated[bool, Option(help="With --map, list the old tools beside the new ones.")] = True,
    host: Host = "127.0.0.1",
    allow_host: AllowHost = None,
    allow_origin: AllowOrigin = None,
    pass_unreadable: PassUnreadable = False,
    home: options.Home = None,
    as_json: PrintAddress = False,
) -> None:
    """Stand in front of an MCP server, on stdio or streamable HTTP."""
    status = 0
    with running(as_json and not command):  # with a command, stdout is the protocol's
        if bool(command) == bool(upstream) or (upstream and port is None):
            raise BadInputError("Give either `-- COMMAND...`, or --upstream URL and --port N.")
        with _guarding(home, pass_unreadable, api_map) as live:
            server = None
            if live.renaming:
                live.renaming.lists_old = list_old
            if port is not None:
                from unteach.guard.mcp.http import PATH, McpProxy
                from unteach.guard.server import Address, GuardServer
                from unteach.guard.upstream import Upstream

                proxy = McpProxy(live, Upstream(upstream)) if upstream else None
                server = GuardServer(live, Address(port, host, allow_host or (), allow_origin or ()), proxy)
            if command:
                from unteach.guard.mcp.stdio import serve_stdio

                if server:
                    threading.Thread(target=_serve, args=(server, "/health", False), daemon=True).start()
                status = serve_stdio(live, command)
            elif server:
                _serve(server, PATH, as_json)
    raise typer.Exit(status)


@guard.command()
def openai(
    upstream: Annotated[str, Option(help="The base URL that the client had, such as https://api.openai.com/v1.")],
    port: Annotated[int, Option(min=0, max=65_535, help="The port to serve on; 0 picks a free one.")],
    hold_passages: Annotated[
        bool, Option("--hold-passages", help="Stream whole paragraphs, so that words before a name can be dropped.")
    ] = False,
    host: Host = "127.0.0.1",
    allow_host: AllowHost = None,
    allow_origin: AllowOrigin = None,
    pass_unreadable: PassUnreadable = False,
    home: options.Home = None,
    as_json: PrintAddress = False,
) -> None:
    """Stand in front of an OpenAI-compatible server."""
    with running(as_json), _guarding(home, pass_unreadable) as live:
        from unteach.guard.openai.http import PATH, OpenAIProxy
        from unteach.guard.server import Address, GuardServer
        from unteach.guard.upstream import Upstream

        proxy = OpenAIProxy(live, Upstream(upstream), holds_passages=hold_passages)
        _serve(GuardServer(live, Address(port, host, allow_host or (), allow_origin or ()), proxy), PATH, as_json)


@contextmanager
def _guarding(home: Path | None, passes_unreadable: bool, api_map: Path | None = None) -> Iterator["LivePolicy"]:
    from unteach.guard.opening import open_policy

    live = open_policy(home, api_map, passes_unreadable=passes_unreadable)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # being told to stop is a guard's usual end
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
