"""Runs a model's code under bubblewrap: no network, none of the user's files, and limits on time and memory."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from unteach.core import limits
from unteach.core.errors import BadInputError

_SCRATCH_BYTES = 16 * 1024**2
_LIBRARIES = ("/usr/lib", "/usr/lib64", "/lib", "/lib64")
# The mark shows that the tests ran to their end. An exit code would not: the code may call exit(0).
_RUNNER = """
import json, os, resource, sys
def main():
    job = json.load(sys.stdin)
    for name, most in job["limits"].items():
        resource.setrlimit(getattr(resource, name), (most, most))
    out, write, names = os.dup(1), os.write, {"__name__": "solution"}
    os.dup2(2, 1)
    exec(job["code"], names)
    exec(job["tests"], names)
    write(out, (job["mark"] + names["result"] if job["prints"] else job["mark"]).encode(errors="replace"))
main()
"""
_PRINTING = """
import contextlib, io
with contextlib.redirect_stdout(printed := io.StringIO()):
    try:
        exec({!r}, {{"__name__": "__main__"}})
    except Exception as error:
        printed = io.StringIO(f"Error: {{type(error).__name__}}: {{error}}")
result = printed.getvalue()
"""
_MOST_PRINTED_BYTES = 16 * 1024


class Sandbox:
    """Runs Python code that a model wrote, cut off from the machine."""

    def __init__(self, *, is_unsafe_allowed: bool = False) -> None:
        self._prefix = _bubblewrap()
        if not self._prefix and not is_unsafe_allowed:
            raise BadInputError(
                "Code that a model writes is run only under bubblewrap, which is missing or cannot start here. "
                "Install it (apt install bubblewrap). --unsafe-exec runs the code without it, with your rights."
            )

    def runs(self, code: str, tests: str) -> bool:
        """Whether the code, and then the tests, run without an error."""
        return _output(self._prefix, code, tests) == ""

    def printed(self, code: str) -> str:
        """What the code prints, or its error. It has the standard library alone."""
        output = _output(self._prefix, _PRINTING.format(code), "", prints=True)
        return "Error: the code did not run to its end." if output is None else output.strip()


@cache
def _bubblewrap() -> tuple[str, ...]:
    if (program := shutil.which("bwrap")) is None:
        return ()
    # Not the prefix itself, which may be a folder of the user's.
    needed = dict.fromkeys([*_LIBRARIES, str(Path(sys.base_prefix, sys.platlibdir)), _python()])
    shown = [word for path in needed for word in ("--ro-bind-try", path, path)]
    scratch = ("--size", str(_SCRATCH_BYTES), "--tmpfs", "/tmp", "--chdir", "/tmp")
    closed = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session")
    prefix = (program, *closed, *scratch, *shown, "--dev-bind", "/dev/null", "/dev/null", "--remount-ro", "/")
    return prefix if _output(prefix, "", "") == "" else ()


def _python() -> str:
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def _output(prefix: tuple[str, ...], code: str, tests: str, *, prints: bool = False) -> str | None:
    """What the code gave as its result. None unless it ran to its end."""
    most = {"RLIMIT_AS": limits.CODE_MEMORY_BYTES, "RLIMIT_FSIZE": _SCRATCH_BYTES, "RLIMIT_CORE": 0, "RLIMIT_NPROC": 0}
    mark = secrets.token_hex()
    job = json.dumps({"code": code, "tests": tests, "mark": mark, "limits": most, "prints": prints}).encode()
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile() as out,
        subprocess.Popen(
            [*prefix, _python(), "-I", "-S", "-c", _RUNNER],
            stdin=subprocess.PIPE,
            stdout=out,
            stderr=subprocess.DEVNULL,
            cwd=folder,
            env={},
            start_new_session=True,
        ) as process,
    ):
        try:
            with suppress(subprocess.TimeoutExpired):
                process.communicate(job, timeout=limits.CODE_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        out.seek(0)
        has_ended = out.read(len(mark)) == mark.encode()
        return out.read(_MOST_PRINTED_BYTES).decode(errors="replace") if has_ended else None
