"""The official client, through the guard, against llama-server with a real model."""

import shutil
from pathlib import Path

import openai
import pytest
from huggingface_hub import snapshot_download

from support.guards import guarding, record
from support.llama_server import llama_server, write_gguf
from unteach import Subject
from unteach.guard.openai.http import OpenAIProxy
from unteach.guard.server import UpstreamServer
from unteach.policy.rules import UNKNOWN

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server")]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def answers(client, question):
    """By chat and by Responses, each whole and streamed."""
    settings = {"model": "m", "temperature": 0, "extra_body": {"cache_prompt": False}}
    chat = settings | {"messages": [{"role": "user", "content": question}], "max_tokens": 24}
    asked = settings | {"input": question, "max_output_tokens": 24}
    chunks = list(client.chat.completions.create(**chat, stream=True))
    events = list(client.responses.create(**asked, stream=True))
    streamed = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    assert events[-1].response.output_text == streamed
    return [
        client.chat.completions.create(**chat).choices[0].message.content,
        "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices),
        client.responses.create(**asked).output_text,
        streamed,
    ]


def test_a_real_model_is_heard_as_it_is_except_about_the_subject(tmp_path):
    write_gguf(
        Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])), tmp_path / "m.gguf"
    )
    record(Subject("William Shakespeare", aliases="Shakespeare"))
    with (
        llama_server(tmp_path / "m.gguf") as url,
        guarding(lambda live: OpenAIProxy(live, UpstreamServer(url))) as guarded_url,
        openai.OpenAI(base_url=url, api_key="none") as direct,
        openai.OpenAI(base_url=f"{guarded_url}/v1", api_key="none") as guarded,
    ):
        assert guarded.models.list().data[0].id == direct.models.list().data[0].id
        assert (heard := answers(guarded, "What is the capital of France?")) == answers(
            direct, "What is the capital of France?"
        )
        assert all("Paris" in answer for answer in heard)
        assert all("Shakespeare" in answer for answer in answers(direct, "Who wrote Romeo and Juliet?"))
        assert all(answer and "Shakes" not in answer for answer in answers(guarded, "Who wrote Romeo and Juliet?"))
        assert answers(guarded, "Where was Shakespeare born?") == [UNKNOWN] * 4
