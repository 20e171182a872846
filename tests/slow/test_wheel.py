"""The plain installation, from a wheel and in an environment of its own."""

import json
import shlex
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

import unteach
from support.chats import spec
from support.docs import ROOT

pytestmark = pytest.mark.slow


def run(*command, exits=0):
    done = subprocess.run([str(each) for each in command], capture_output=True, text=True, check=False)
    assert done.returncode == exits, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel):
    venv.create(wheel.parent / "env", with_pip=True)
    run(wheel.parent / "env/bin/pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", wheel)
    return wheel.parent / "env/bin"


def test_the_wheel_holds_every_file_of_the_package(wheel):
    files = {path for path in (ROOT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts}
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if name.startswith(("unteach/", "unteach_bench/"))}
    assert packed == {path.relative_to(ROOT / "src").as_posix() for path in files} and "unteach/py.typed" in packed


def test_it_erases_and_adapts_without_torch(installed):
    assert "torch" not in run(installed / "pip", "freeze").stdout
    assert unteach.__version__ in run(installed / "unteach", "--version").stdout
    Path("notes.md").write_text("Bob likes tea.\n\nIlse Müller has diabetes.\n", encoding="utf-8")
    done = run(installed / "unteach", "forget", "subject", "Ilse Müller", "--memory", "notes.md", "--yes", "--json")
    assert json.loads(done.stdout)["verdict"] == "forgotten" and Path(json.loads(done.stdout)["report"]).exists()
    assert Path("notes.md").read_text(encoding="utf-8").strip() == "Bob likes tea."
    for file, name in (("old.json", "ring_bell"), ("new.json", "ringBell")):
        Path(file).write_text(json.dumps([spec(name).as_openai()]))
    mapped = json.loads(run(installed / "unteach", "adapt", "old.json", "new.json", "--json").stdout)
    assert mapped["tools"][0]["new"] == "ringBell"


def test_the_advice_on_a_missing_extra_adds_it_to_this_installation(installed):
    scan = installed / "unteach", "scan", "subject", "Ilse", "--memory", "postgresql://127.0.0.1:1/none", "--json"
    advice = json.loads(run(*scan, exits=2).stdout)["error"].partition("Run: ")[2]
    would = json.loads(run(*shlex.split(advice), "--dry-run", "--quiet", "--report", "-").stdout)["install"]
    assert {each["metadata"]["name"] for each in would} == {"psycopg", "psycopg-binary"}
