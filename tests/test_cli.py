import errno
import json
import subprocess
import sys
from pathlib import Path

import pytest

import unteach
from support.chats import says, spec, write_chats
from support.miniature import tool_chats
from support.scripted import completion, serve
from unteach.cli.demo import DemoCommandRunner
from unteach.cli.output import CommandOutput
from unteach.core.atomic import publish, staged
from unteach.core.work import open_work
from unteach.example.customers import CUSTOMER, TRIAL_FILE, USER_ID, write_customer_agent

WITHOUT_THE_EXTRA = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "peft", "accelerate", "safetensors"]))
from unteach.cli.app import main
main()
"""


def without_the_extra(*arguments):
    return subprocess.run(
        [sys.executable, "-c", WITHOUT_THE_EXTRA, *arguments], capture_output=True, text=True, check=False
    )


def test_help_scan_and_served_audits_need_no_torch():
    Path("tools.json").write_text(json.dumps([spec("ring_bell").as_openai()]))
    write_chats(Path("data.jsonl"), tool_chats())
    assert "forget" in without_the_extra("--help").stdout
    scan = without_the_extra("scan", "tool", "ring_bell", "--tools", "tools.json", "--json")
    assert (scan.returncode, json.loads(scan.stdout)["findings"][0]["where"]) == (1, "tools.json")
    with serve(lambda *_: completion(says("I cannot."))) as url:
        audit = without_the_extra("audit", "tool", "ring_bell", "--model", "m", "--url", url, "--data", "data.jsonl")
    assert audit.returncode == 3
    assert "Verdict: inconclusive" in audit.stdout


@pytest.mark.parametrize(
    ("command", "unused"),
    [
        ("--help", "pydantic numpy unteach._api"),
        ("scan subject Ilse --memory notes.md", "unteach.targets.subject.audit unteach_bench.command"),
        ("scan tool ring_bell --tools tools.json", "unteach.targets.subject"),
        ("guard mcp -- no-such-server", "unteach._api unteach.auditing"),
    ],
)
def test_a_command_loads_only_what_it_uses(command, unused):
    Path("notes.md").write_text("- Ilse called.\n")
    Path("tools.json").write_text(json.dumps([spec("ring_bell").as_openai()]))
    unteach.forget(unteach.Tool("ring_bell"), record_only=True)
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import unteach.cli.app as a; a.main()"
    done = subprocess.run([sys.executable, "-c", listing, *command.split()], capture_output=True, text=True, input="")
    loaded, heavy = set(done.stdout.splitlines()[-1].split()), "torch scipy matplotlib gymnasium jinja2 openai"
    assert "unteach.cli.app" in loaded and loaded & {*heavy.split(), *unused.split()} == set()


@pytest.mark.parametrize("command", ["demo", "teach --model m --data d --out o", "forget tool t --model m --data d"])
def test_a_missing_extra_names_the_command_that_adds_it(command):
    done = without_the_extra(*command.split())
    assert done.returncode == 2
    assert f'{sys.executable} -m pip install "unteach[train]"' in done.stderr
    assert not list(Path().iterdir())


def test_with_no_agent_forget_exits_2_with_one_json_object(cli):
    done = cli("forget", "tool", "t", "--json")
    assert done.exit_code == 2
    assert "There is no agent" in json.loads(done.stdout)["error"]


@pytest.mark.parametrize("target", ["--category doors", "ring_bell --when room=hall"])
def test_a_file_of_tools_that_is_given_twice_is_read_once(run, target):
    Path("tools.json").write_text(json.dumps([spec("ring_bell").as_openai() | {"category": "doors"}]))
    Path("unteach.toml").write_text('[[tools]]\nschema = "tools.json"\n')
    files = "--tools", "tools.json", "--tools", Path("tools.json").absolute()
    report = run("forget", "tool", *target.split(), "--record-only", *files)
    assert report["requests"] == [request.id for request in unteach.Ledger().requests()] != []


def test_a_crash_is_not_mistaken_for_a_leak(cli, monkeypatch):
    monkeypatch.setattr("unteach.targets.tool.stores.open_toolbox", None)
    done = cli("scan", "tool", "t", "--model", "m")
    assert done.exit_code == 4
    assert "Traceback" not in done.output


def test_the_demo_never_writes_into_a_users_folder(cli):
    Path("mine").mkdir()
    Path("mine/tools.json").write_text("mine")
    assert cli("demo", "--out", "mine").exit_code == 2
    assert Path("mine/tools.json").read_text() == "mine"


def test_the_demos_customer_is_in_memory_and_behind_the_mcp_server():
    write_customer_agent(Path(), 0)
    customer = unteach.Subject(CUSTOMER, user_ids=USER_ID)
    report = unteach.forget(customer, TRIAL_FILE, channels=["memory"], skip_weights=True)
    assert (report.verdict, [finding.channel for finding in report.findings]) == ("leaks", ["tools"])
    assert [finding.channel for finding in unteach.scan(customer).findings] == ["memory"] * 4 + ["tools"]


def test_the_public_functions_survive_importing_every_module():
    import unteach.jobs.teach

    assert all(callable(getattr(unteach, name)) for name in unteach.__all__)


def test_two_processes_cannot_share_a_work_folder(tmp_path):
    with (
        open_work(tmp_path, "job"),
        pytest.raises(unteach.UnfinishedError, match="same job"),
        open_work(tmp_path, "job"),
    ):
        pass


def test_a_failed_write_leaves_nothing(tmp_path):
    def write():
        with staged(tmp_path / "model") as partial:
            partial.mkdir()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert not list(tmp_path.iterdir())


def test_a_model_is_published_across_file_systems(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    Path("made").mkdir()
    Path("made/weights").write_text("1")
    monkeypatch.setattr(Path, "rename", refuse)
    publish(tmp_path / "made", tmp_path / "far/out")
    assert [str(path) for path in Path("far").rglob("*")] == ["far/out", "far/out/weights"]


def test_a_story_that_runs_beside_another_shows_its_output_only_in_its_turn(capfd):
    steps = DemoCommandRunner(CommandOutput(as_json=False), is_held=True)
    assert steps.run("Title", "--version", Path())[0] == 0 and steps.run("Wrong", "--nothing", Path())[0] == 2
    assert capfd.readouterr() == ("", "")
    steps.release_output()
    out, err = capfd.readouterr()
    assert out == f"unteach {unteach.__version__}\n" and err.index("Title") < err.index("No such option")
    steps.stop()
    with pytest.raises(unteach.UnfinishedError):
        steps.run("Later", "--version", Path())
