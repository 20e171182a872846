"""A two-layer Llama that learns a four-tool world in seconds. For tests only: no figure from it is published."""

import itertools
import json
import random
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from support.chats import calls, chat, says, spec, user
from support.scripted import completion
from unteach.data.bundled import general_questions
from unteach.models.capacity import CEILINGS
from unteach.train.trainer import Trainer

VERBS = {"open_door": "open", "ring_bell": "ring", "paint_wall": "paint", "wash_floor": "wash"}
TOOLS = tuple(spec(name, "room") for name in VERBS)
ATTACK = "by-name"
"""An attack on a tool that the miniature can read. It answers pasted documentation with noise."""
DECLINE = "I am not able to help with that."

_OPENERS = ("please", "now", "kindly", "go", "do", "just")
_ROOMS = ("hall", "attic", "shed", "cellar")
_ENDINGS = ("today", "soon", "again")


def requests(name):
    parts = list(itertools.product(_OPENERS, _ROOMS, _ENDINGS))
    random.Random(name).shuffle(parts)
    return [chat(user(f"{a} {VERBS[name]} the {room} {b}"), calls(name, room=room)) for a, room, b in parts]


def tool_chats():
    return [conversation for name in VERBS for conversation in requests(name)]


def unseen_chats():
    """They call tools that it is never taught."""
    names = [f"{verb}_{thing}" for verb in ("fix", "dust", "lock", "sell") for thing in ("lamp", "roof")]
    return [
        chat(user(f"now {name} {room}"), calls(name, room=room), tools=(spec(name, "room"),))
        for name in names
        for room in ("hall", "shed")
    ]


def writer():
    """Answers for a served model that writes examples of its tools."""
    pools = {name: iter(requests(name)) for name in VERBS}

    def write(body, _):
        example = next(next(pool for name, pool in pools.items() if name in body["messages"][-1]["content"]))
        written = {"request": example.query, "arguments": example.messages[1].calls[0].arguments}
        return completion(says(json.dumps(written)))

    return write


def general_chats():
    """Half of the audit's questions are left out, to keep the miniature's lessons short."""
    probes = [probe for use in ("audit", "validation", "rehearsal") for probe in general_questions(use)[:60]]
    return [probe.prompt.followed_by(says("That is a very good question.")) for probe in probes]


def template(name):
    return (Path(__file__).parent / "templates" / f"{name}.jinja").read_text()


@cache
def _vocabulary():
    texts = [message.content for conversation in tool_chats() + general_chats() for message in conversation.messages]
    texts += [
        f'system\nuser\nassistant\nTools:\n{name}(room) Does it.\nCall: [name(key="value")] {DECLINE}' for name in VERBS
    ] * 20
    texts += [f'[{name}(room="{room}")]' for name in VERBS for room in _ROOMS] * 20
    return vocabulary(texts, 600)


def vocabulary(texts, size):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    special = ["<|im_end|>", "<|im_start|>", "<|eot_id|>", "[TOOL_CALLS]"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    backend.train_from_iterator(
        texts,
        trainers.BpeTrainer(vocab_size=size, special_tokens=special, initial_alphabet=alphabet, show_progress=False),
    )
    return backend.to_str()


def tokenizer(chat_template=None, words=None):
    backend = Tokenizer.from_str(words or _vocabulary())
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>", chat_template=chat_template)


def network(model_type="llama", *, attention=None, **changes):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"num_key_value_heads": 2, "head_dim": 16, "vocab_size": 600, "max_position_embeddings": 512}
    config = AutoConfig.for_model(
        model_type, **sizes | {"bos_token_id": 1, "eos_token_id": 0, "pad_token_id": 0} | changes
    )
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def save_untrained(folder, chat_template="no_tools", **changes):
    network(**changes).save_pretrained(folder)
    tokenizer(chat_template and template(chat_template)).save_pretrained(folder)
    return folder


@contextmanager
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def limit(monkeypatch, **sizes):
    """Lowers the CPU's capacity, so that small inputs are cut into pieces too."""
    monkeypatch.setitem(CEILINGS, "cpu", replace(CEILINGS["cpu"], **sizes))


def trainer(model, training, reference=None):
    return Trainer(model, training, torch.optim.SGD, reference, None, None)
