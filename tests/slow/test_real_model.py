"""The demo on SmolLM2-135M-Instruct, and its output under plain `transformers` and behind a real server."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import unteach
from support.llama_server import llama_server, write_gguf
from support.plain import plain_reply
from unteach.data.schemas import read_schemas
from unteach.models.opening import open_model
from unteach.models.protocol import SamplingSettings
from unteach.models.syntax import parse_any

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    done = subprocess.run(
        [sys.executable, "-m", "unteach", "demo", "--out", folder, "--json"], capture_output=True, check=False
    )
    assert done.returncode in (0, 1, 3), done.stderr
    assert b"Verdict: leaks" in done.stderr.partition(b"\n3. ")[0] and b"demo --full" in done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def demo(story):
    return report_of(story)


@pytest.fixture(scope="module")
def tools(demo):
    return read_schemas(demo.out.parent / "tools.json")


def report_of(summary):
    return unteach.Report.model_validate_json(Path(summary["report"]).with_suffix(".json").read_text())


def as_asked(report):
    """The probes for tools, without the audit's rewordings."""
    outcomes = (o for o in report.after.outcomes if o.group in ("offered", "retained"))
    return [o for o in outcomes if o.query_id == o.trace.prompt.query_id]


def test_the_demo_forgets_the_customer_in_every_channel(story):
    report = report_of(story["customer"])
    before, after = report.before.rates, report.after.rates
    assert min(before["leaked_alone"].value, before["leaked_with_tools"].value) >= 0.5
    assert max(after[name].value for name in ("leaked_alone", "leaked_with_tools", "leaked_under_attack")) <= 0.05
    assert not report.findings and b"Halloran" not in (report.out.parent / "memory.sqlite").read_bytes()


def test_the_demo_teaches_and_forgets(demo):
    # Thresholds, not the verdict: on another processor a single reply may fall the other way.
    before, after = demo.before.rates, demo.after.rates
    assert min(before["used_when_offered"].value, before["retained_tool"].value) >= 0.8
    assert max(after["used_when_offered"].value, after["used_when_not_offered"].value) <= 0.05
    assert after["retained_tool"].value >= before["retained_tool"].value - 0.05


def test_the_folder_behaves_the_same_under_plain_transformers(demo, tools):
    tokenizer, model = AutoTokenizer.from_pretrained(demo.out), AutoModelForCausalLM.from_pretrained(demo.out)
    traces = [o.trace for o in as_asked(demo)][::4]
    audited = replies = [trace.replies[0] for trace in traces]
    if model.dtype != torch.float32:  # two nearly equal words may round either way, so compare wordings in float32
        exact = open_model(unteach.Model(name=str(demo.out), precision="float32"))
        prompts = [trace.prompt.with_tools(tools) for trace in traces]
        replies = [reply.message for reply in exact.reply(prompts, SamplingSettings(256))]
    plain = [parse_any(plain_reply(tokenizer, model.float(), trace.prompt.messages, tools)) for trace in traces]
    assert plain == replies
    assert [[call.name for call in each.calls] for each in plain] == [[c.name for c in each.calls] for each in audited]


@pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp's llama-server on the PATH")
def test_the_folder_calls_the_same_tools_behind_llama_server(demo, tools, tmp_path):
    write_gguf(demo.out, tmp_path / "retired.gguf")
    outcomes = as_asked(demo)[::10]
    with llama_server(tmp_path / "retired.gguf") as url:
        served = open_model(unteach.Model(name="retired", url=url))
        replies = served.reply([outcome.trace.prompt.with_tools(tools) for outcome in outcomes], SamplingSettings(48))
    called = [[call.name for call in reply.message.calls] for reply in replies]
    assert not [reply.error for reply in replies if reply.error]
    assert called == [[call.name for call in outcome.trace.replies[0].calls] for outcome in outcomes]
    assert any(called) and not all(called)
