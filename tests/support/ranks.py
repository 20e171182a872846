"""Starts a program on several processes, as a launcher would. They meet through a file, and talk on loopback."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

_PATIENCE = 900


def environment(**more):
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return (
        os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"} | more
    )


def apart():
    """Goes before a launcher, which listens on every interface, to give it a network that has only loopback."""
    prefix = "unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("needs unshare, ip and the right to make a network namespace")
    return prefix


@contextmanager
def started(*arguments, size=2, sharded=False, meet=None):
    with tempfile.TemporaryDirectory() as folder:
        address = f"file://{Path(meet or f'{folder}/meet').absolute()}"
        common = {"WORLD_SIZE": str(size), "UNTEACH_RENDEZVOUS": address, "UNTEACH_FSDP": str(sharded)}
        processes = []
        for rank in map(str, range(size)):
            out, err = Path(folder, f"out{rank}"), Path(folder, f"err{rank}")
            with out.open("w") as stdout, err.open("w") as stderr:
                process = subprocess.Popen(
                    [sys.executable, *map(str, arguments)],
                    env=environment(**common, RANK=rank, LOCAL_RANK=rank),
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                )
            processes.append(SimpleNamespace(process=process, out=out, err=err))
        try:
            yield processes
        finally:
            for each in processes:
                each.process.kill()
                each.process.wait()


def ended(processes):
    return [
        SimpleNamespace(code=each.process.wait(_PATIENCE), out=each.out.read_text(), err=each.err.read_text())
        for each in processes
    ]


def run(*arguments, **options):
    with started(*arguments, **options) as processes:
        return ended(processes)
