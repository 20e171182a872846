"""MCP over stdio: the proxy between a host and a server process. One thread reads each stream."""

import os
import re
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import IO, Any

from unteach.core.errors import BadInputError, UnreadableError
from unteach.core.limits import MAX_MESSAGE_BYTES, TOOL_TIMEOUT_SECONDS
from unteach.core.record import Json
from unteach.guard.mcp.catalogue import ToolCatalogue
from unteach.guard.mcp.relay import McpRelay, RoutedMessage, ToolListNeededError
from unteach.guard.wire import RefusedError, dump, parse, refused
from unteach.policy.live import LivePolicy

GRACE_SECONDS = 1.0

# Its input is a pipe from the guard, which closes even if the guard is killed outright.
_REAPER = 'read _; kill -TERM "-$0" && sleep 1 && kill -KILL "-$0"'
_LISTING_SECONDS = 10
_BUFFER = 1 << 16
_WRAPPING = re.compile(r"(?: \S+:\d+)?\n {9,}+")  # the official SDK's logger wraps lines around a column of sources


@contextmanager
def child_process(command: Sequence[str]) -> Iterator["subprocess.Popen[bytes]"]:
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    try:
        child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
    except OSError as error:
        raise BadInputError(f"The guard cannot start the MCP server {command[0]}: {error.strerror}.") from None
    if os.name != "posix":
        try:
            yield child
        finally:
            child.kill()
        return
    reaper = subprocess.Popen(
        ["/bin/sh", "-c", _REAPER, str(child.pid)], stdin=pipe, stdout=nowhere, stderr=nowhere, start_new_session=True
    )
    try:
        yield child
    finally:
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(child.pid, ending)
                child.wait(GRACE_SECONDS)
        reaper.kill()
        reaper.communicate()


class _Pipe:
    """Writes lines to a descriptor. Unbuffered, since a thread stuck in a buffered stream blocks Python's exit."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._lock = descriptor, threading.Lock()

    def send(self, line: bytes | None) -> None:
        if line is None:
            return
        data = memoryview(line + b"\n")
        with self._lock, suppress(OSError):  # whoever reads the other way notices that the peer has gone
            while data and self._descriptor >= 0:
                data = data[os.write(self._descriptor, data) :]

    def close(self, stream: IO[bytes]) -> None:
        with self._lock:
            self._descriptor = -1
            stream.close()


class _Bridge:
    """Passes lines between the host and the server process through a `McpRelay`, until either side ends."""

    def __init__(self, live: LivePolicy, child: "subprocess.Popen[bytes]") -> None:
        assert child.stdin and child.stdout and child.stderr
        self._live, self._child, self._relay = live, child, McpRelay(live, ToolCatalogue(live))
        self._streams = child.stdin, child.stdout, child.stderr
        self._host, self._server = _Pipe(sys.stdout.fileno()), _Pipe(child.stdin.fileno())
        self._own_requests: dict[str, SimpleQueue[bytes]] = {}
        self._listing: set[threading.Thread] = set()
        self._ended: SimpleQueue[str] = SimpleQueue()

    def run(self) -> int:
        readers = [_start(self._read_server), _start(self._read_log)]
        _start(self._read_host)
        _start(self._watch_server)
        has_hung_up = self._ended.get() == "host"
        # A host that has said all it has to say may still be reading.
        deadline = time.monotonic() + TOOL_TIMEOUT_SECONDS
        while has_hung_up and self._is_awaited() and time.monotonic() < deadline:
            time.sleep(0.02)
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(GRACE_SECONDS)
        for reader in readers if self._child.poll() is not None else ():
            reader.join(GRACE_SECONDS)
        if self._relay.pending:
            refusal = refused(RefusedError(502, "The MCP server ended before it answered."), self._live)
            for error in self._relay.abandon(refusal):
                self._host.send(error)
        status = self._child.poll() or 0
        return status if status >= 0 else 128 - status

    def _is_awaited(self) -> bool:
        return bool(self._relay.pending) and self._child.poll() is None and not _is_closed(sys.stdout.fileno())

    def _watch_server(self) -> None:
        """Waits for the process itself, since its children may keep its output open."""
        self._child.wait()
        self._ended.put("server")

    def _read_host(self) -> None:
        for line in _lines(sys.stdin.fileno()):
            self._pass(line, self._relay.from_client, self._server, self._host)
        for thread in list(self._listing):
            thread.join()
        self._server.close(self._streams[0])
        self._ended.put("host")

    def _read_server(self) -> None:
        for line in _lines(self._streams[1].fileno()):
            if waiting := next((each for key, each in list(self._own_requests.items()) if key.encode() in line), None):
                waiting.put(line)
            else:
                self._pass(line, self._relay.from_server, self._host, self._server)
        self._ended.put("server")

    def _read_log(self) -> None:
        """Filters the server's stderr, since hosts keep it as a log. The lines of one read are checked together."""
        log = _Pipe(sys.stderr.fileno())
        for lines in _batches(self._streams[2].fileno()):
            with suppress(Exception):
                policy, text = self._live.now(), b"\n".join(lines).decode(errors="replace")
                unwrapped = _WRAPPING.sub(" ", text)
                left = policy.cut_text(unwrapped) if policy.names(unwrapped) else policy.cut_text(text)
                log.send(left.encode() or None)

    def _pass(
        self, line: bytes, route: Callable[..., RoutedMessage], onward: _Pipe, back: _Pipe, **options: Any
    ) -> None:
        try:
            routed = route(line, **options)
        except ToolListNeededError as needed:
            request = needed.request

            def later() -> None:  # the reader must go on, since the list comes through it
                self._list_tools(request)
                self._pass(line, route, onward, back, may_list=False)
                self._listing.discard(thread)

            self._listing.add(thread := threading.Thread(target=later, daemon=True))
            thread.start()
            return
        onward.send(routed.onward)
        back.send(routed.back)

    def _list_tools(self, like: Json) -> None:
        listing = self._relay.catalogue.listing(like)
        with suppress(StopIteration, Empty, UnreadableError, AttributeError):
            request = next(listing)
            while True:
                self._own_requests[request["id"]] = replies = SimpleQueue[bytes]()
                self._server.send(dump(request))
                reply = replies.get(timeout=_LISTING_SECONDS)  # if it is late, the entry stays to swallow it
                del self._own_requests[request["id"]]
                request = listing.send(parse(reply))


def serve_stdio(live: LivePolicy, command: Sequence[str]) -> int:
    """Runs the server behind the guard, and returns its exit code."""
    with child_process(command) as child:
        return _Bridge(live, child).run()


def _start(work: Callable[[], object]) -> threading.Thread:
    (thread := threading.Thread(target=work, daemon=True)).start()
    return thread


def _is_closed(descriptor: int) -> bool:
    if not hasattr(select, "poll"):
        return True
    (poll := select.poll()).register(descriptor, select.POLLERR | select.POLLHUP)
    return bool(poll.poll(0))


def _lines(descriptor: int) -> Iterator[bytes]:
    return (line for lines in _batches(descriptor) for line in lines if line.strip())


def _batches(descriptor: int) -> Iterator[list[bytes]]:
    """The lines that each read completes. Of one past the limit, only enough is kept to refuse it and find its id."""
    line = bytearray()
    with suppress(OSError):
        while chunk := os.read(descriptor, _BUFFER):
            *ended, rest = chunk.split(b"\n")
            if ended:
                yield [bytes(line + ended[0]), *ended[1:]]
                line.clear()
            line += rest
            del line[MAX_MESSAGE_BYTES:-_BUFFER]
    yield [bytes(line)]
