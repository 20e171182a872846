"""A PostgreSQL server of the test's own, on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.scripted import free_port


def binaries(*, pgvector):
    """Debian 12 has no pgvector, so UNTEACH_PGVECTOR may name the bin folder of a build that has."""
    folders = [
        *Path("/usr/lib/postgresql").glob("*/bin"),
        *map(Path, filter(None, [os.environ.get("UNTEACH_PGVECTOR")])),
    ]
    for folder in filter(lambda folder: (folder / "initdb").exists(), folders):
        shared = subprocess.run([folder / "pg_config", "--sharedir"], capture_output=True, text=True, check=True).stdout
        if not pgvector or Path(shared.strip(), "extension/vector.control").exists():
            return folder
    return pytest.skip("needs PostgreSQL" + " with pgvector (UNTEACH_PGVECTOR)" * pgvector)


@contextmanager
def postgres(*, pgvector):
    folder, port = binaries(pgvector=pgvector), free_port()
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as place:
        if user:
            shutil.chown(place, user)

        def run(program, *arguments):
            subprocess.run(
                [folder / program, "-D", f"{place}/data", *arguments],
                user=user,
                cwd=place,
                check=True,
                stdout=subprocess.DEVNULL,
            )

        run("initdb", "--username=admin", "--auth=trust", "--encoding=UTF8", "--no-sync")
        run(
            "pg_ctl",
            "start",
            "--log",
            f"{place}/log",
            "-o",
            f"-h 127.0.0.1 -p {port} -k '' -c fsync=off -c autovacuum=off",
        )
        try:
            yield f"postgresql://admin:hunter2@127.0.0.1:{port}", Path(place, "data")
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
