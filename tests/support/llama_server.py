"""Serves a SmolLM2 folder with llama.cpp, on loopback."""

import json
import subprocess
from contextlib import contextmanager

import gguf
import httpx2
from safetensors.torch import load_file
from transformers import AutoTokenizer

from support.scripted import free_port, wait_until


def write_gguf(folder, path):
    config, tokenizer = json.loads((folder / "config.json").read_text()), AutoTokenizer.from_pretrained(folder)
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    numbers = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "head_count": heads["q_proj"],
        "head_count_kv": heads["k_proj"],
        "layer_norm_rms_eps": config["rms_norm_eps"],
        "rope_freq_base": config.get("rope_parameters", config)["rope_theta"],
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    }
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    ids = range(len(tokenizer))
    vocabulary = {
        "tokenizer_model": "gpt2",
        "tokenizer_pre": "smollm",
        "token_list": tokenizer.convert_ids_to_tokens(list(ids)),
        "token_types": [gguf.TokenType["CONTROL" if n in tokenizer.all_special_ids else "NORMAL"] for n in ids],
        "token_merges": [" ".join(pair) for pair in merges],
        "add_bos_token": False,
        "chat_template": tokenizer.chat_template,
    }
    for field, value in (numbers | vocabulary).items():
        getattr(writer, f"add_{field}")(value)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, numbers["block_count"])
    for name, weight in load_file(folder / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring pairs of a head; transformers rotates its two halves.
            weight = weight.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        # Not half precision, which a build for any x86 processor converts number by number.
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def llama_server(model_file):
    port = free_port()
    command = ["llama-server", "--model", model_file, "--host", "127.0.0.1", "--port", str(port), "--jinja"]

    def healthy():
        try:
            return httpx2.get(f"http://127.0.0.1:{port}/health").is_success
        except httpx2.TransportError:
            return False

    with subprocess.Popen(
        [*command, "--skip-chat-parsing", "--ctx-size", "4096"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            wait_until(healthy, server)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
