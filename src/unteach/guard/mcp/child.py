"""The MCP server as a child process, which ends with the guard however that ends."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from unteach.core.errors import BadInputError

GRACE_SECONDS = 1.0

# Its input is a pipe from the guard, which closes even if the guard is killed outright.
_REAPER = 'read _; kill -TERM "-$0" && sleep 1 && kill -KILL "-$0"'


@contextmanager
def child_process(command: Sequence[str]) -> Iterator["subprocess.Popen[bytes]"]:
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    try:
        child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
    except OSError as error:
        raise BadInputError(f"Cannot start {command[0]}: {error.strerror}.") from None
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
