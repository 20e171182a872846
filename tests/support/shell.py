"""Types a line of the docs into a shell. Only what a reader would put their own in place of is changed."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from support import ranks
from support.scripted import free_port, listening, wait_until

ON_THE_MINIATURE = {"issue_refund": "ring_bell"}


def environment():
    programs = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return ranks.environment(PATH=programs, HF_HUB_OFFLINE="1", COLUMNS="200")


def adapted(line, stand_ins=None):
    for theirs, ours in ({"/srv/agent": Path.cwd()} | (stand_ins or {})).items():
        line = line.replace(theirs, str(ours))
    assert not re.search(r"https://|:808\d\b", line), "every address must be that of a server of this test"
    return line.partition("  #")[0]


def typed(line, stand_ins=None, *, more="", exits=(0,), within=()):
    """Says yes to the plan, and gives all that was printed."""
    done = subprocess.run(
        [*within, "sh", "-c", f"{adapted(line, stand_ins)} {more}"],
        input="y\n",
        env=environment(),
        capture_output=True,
        text=True,
        check=False,
        timeout=900,
    )
    printed = done.stderr + done.stdout
    assert done.returncode in exits and "Traceback" not in printed, printed
    return printed


@contextmanager
def listening_after(line, stand_ins=None):
    """Gives the address of the server that the line starts, on a free port in place of its own."""
    port = free_port()
    command = adapted(re.sub(r"--port \d+", f"--port {port}", line), stand_ins)
    with subprocess.Popen(["sh", "-c", f"exec {command}"], env=environment()) as server:
        try:
            wait_until(lambda: listening(port), server)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
