"""The peers' side of the speed benchmark, with the same adapter, optimiser and batches, and no recomputing."""

import copy
from types import SimpleNamespace

import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from peft.helpers import disable_input_dtype_casting
from speed_common import random_network, reward, search, timed
from torch.nn.functional import cross_entropy, softplus
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer
from trl.trainer import utils

_BETA = 0.1
_CALLS = {
    "defaults": {"role": "assistant"},
    "start_anchor": "<|im_start|>assistant\n",
    "fields": {
        "tool_calls": {
            "open": '[search(query="',
            "close": '")]',
            "repeats": True,
            "content": "text",
            "transform": {"type": "function", "function": {"name": "search", "arguments": {"query": "{content}"}}},
        },
        "content": {"close_pattern": r"<\|im_end\|>\s*", "content": "text"},
    },
}
"""How TRL reads the calls of the template that both sides use."""


def load(workload: dict) -> SimpleNamespace:
    if "random_network" in workload:
        network = random_network(workload)
    else:
        network = AutoModelForCausalLM.from_pretrained(workload["model"], dtype=workload["precision"])
        network.to(workload["device"])
    return SimpleNamespace(network=network, tokenizer=AutoTokenizer.from_pretrained(workload["model"]))


def at_once(setting: str) -> int:
    """A setting is `padded_by_N` or `packed_by_N`: N examples in a pass, as rows of one length or as one row."""
    return int(setting.rpartition("_")[2])


def autocast(workload: dict) -> torch.autocast:
    """The adapter's weights are float32 on both sides, and its products are in the network's precision."""
    return torch.autocast(workload["device"], torch.bfloat16, enabled=workload["precision"] == "bfloat16")


def adapter(workload: dict) -> LoraConfig:
    torch.manual_seed(workload["seed"])
    rank = workload["rank"]
    return LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")


def optimizing(network, workload: dict):
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, workload["rate"], (0.9, 0.99), weight_decay=0, fused=True)
    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, [*workload["rate_shares"], 0].__getitem__)


def fitted(trainer, config, model, workload: dict, rows: list[dict], size: int, setting: str, **more) -> list[dict]:
    settings = config(
        per_device_train_batch_size=at_once(setting),
        gradient_accumulation_steps=size // at_once(setting),
        max_steps=workload["sizes"]["steps"],
        train_sampling_strategy="sequential",
        gradient_checkpointing=False,
        bf16=workload["precision"] == "bfloat16",
        pad_to_multiple_of=None,  # on an H100 the default is 128, for the sake of cuDNN's attention
        use_cpu=workload["device"] == "cpu",
        save_strategy="no",
        logging_steps=1,
        report_to="none",
        disable_tqdm=True,
        seed=workload["seed"],
    )
    given = {"train_dataset": Dataset.from_list(rows), "processing_class": model.tokenizer}
    # Given an adapted model, TRL would add a second adapter for the reference.
    running = trainer(model.network, args=settings, peft_config=adapter(workload), **given, **more)
    running.optimizer, running.lr_scheduler = optimizing(running.model, workload)
    with disable_input_dtype_casting(running.model):  # PEFT would copy each input to float32, for autocast to undo
        running.train()
    return [entry for entry in running.state.log_history if "loss" in entry]


def sft(model, workload: dict, setting: str) -> dict:
    def config(**settings):
        return SFTConfig(**settings, max_length=None, completion_only_loss=True, padding_free="packed" in setting)

    sequences = [each for batch in workload["rendered"] for (each,) in batch]
    rows = [
        {"input_ids": s["ids"], "completion_mask": [int(at >= s["start"]) for at in range(len(s["ids"]))]}
        for s in sequences
    ]
    log = fitted(SFTTrainer, config, model, workload, rows, workload["sizes"]["batch"], setting)
    return {"losses": [entry["loss"] for entry in log]}


def dpo(model, workload: dict, setting: str) -> dict:
    def config(**settings):
        # Each pair comes once, so scoring the reference first saves no pass. It would also make TRL hash every weight,
        # as float32 on one processor core, to name its cache.
        return DPOConfig(**settings, max_length=None, beta=_BETA, precompute_ref_log_probs=False)

    def row(chosen: dict, rejected: dict) -> dict:
        start, text = chosen["start"], model.tokenizer.decode
        return {
            "prompt": text(chosen["ids"][:start]),
            "chosen": text(chosen["ids"][start:]),
            "rejected": text(rejected["ids"][start:]),
        }

    rows = [row(*pair) for batch in workload["rendered"] for pair in batch]
    log = fitted(DPOTrainer, config, model, workload, rows, workload["sizes"]["batch"], setting)
    return {"losses": [entry["loss"] for entry in log]}


def grpo(model, workload: dict, setting: str) -> dict:
    sizes, model.tokenizer.response_template = workload["sizes"], _CALLS
    model.network.generate = autocast(workload)(model.network.generate)  # TRL samples outside its own

    def config(**settings):
        lengths = {"max_completion_length": sizes["reply_tokens"], "max_tool_calling_iterations": sizes["turns"] - 1}
        return GRPOConfig(**settings, **lengths, num_generations=sizes["group_size"], beta=0.02, loss_type="grpo")

    def rewards(completions: list, **_) -> list[float]:
        return [reward(turns[-1]["content"]) for turns in completions]

    rows = [{"prompt": [{"role": "user", "content": asked}]} for asked in workload["questions"]]
    log = fitted(
        GRPOTrainer, config, model, workload, rows, sizes["group_size"], setting, reward_funcs=rewards, tools=[search]
    )
    totals = {"tokens_written": "completions/mean_length", "tool_calls": "tools/call_frequency"}
    return {name: round(sizes["group_size"] * sum(entry[key] for entry in log)) for name, key in totals.items()}


def npo(model, workload: dict, _: str) -> dict:
    reference, cached, losses = copy.deepcopy(model.network), {}, []
    network = get_peft_model(model.network, adapter(workload))
    optimizer, schedule = optimizing(network, workload)

    def surprises(network, sequences: list[dict]) -> torch.Tensor:
        """Each sequence's negative log-probability."""
        width, device = max(len(each["ids"]) for each in sequences), workload["device"]
        ids = torch.tensor([each["ids"] + [0] * (width - len(each["ids"])) for each in sequences], device=device)
        places = torch.arange(width, device=device)
        mask = torch.stack([places < len(each["ids"]) for each in sequences])
        labels = ids.masked_fill(~mask | torch.stack([places < each["start"] for each in sequences]), -100)
        with autocast(workload), disable_input_dtype_casting(network):
            logits = network(input_ids=ids, attention_mask=mask, use_cache=False).logits.float()
        shifted = labels.roll(-1, 1).flatten()  # the first token never has a label
        return cross_entropy(logits.flatten(0, 1), shifted, reduction="none").view_as(ids).sum(1)

    for batch in workload["rendered"]:
        forget, retain = map(list, zip(*batch, strict=True))
        if (key := str(forget)) not in cached:
            with torch.no_grad():
                cached[key] = surprises(reference, forget)
        forgetting = 2 / _BETA * softplus(_BETA * (cached[key] - surprises(network, forget))).mean()
        forgetting.backward()
        keeping = surprises(network, retain).sum() / sum(len(each["ids"]) - each["start"] for each in retain)
        keeping.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append((forgetting + keeping).item())
    return {"losses": losses}


def audit(model, workload: dict, setting: str) -> dict:
    size = at_once(setting)
    prompts, stop, replies = workload["ids"], model.tokenizer.eos_token_id, {}
    order = sorted(range(len(prompts)), key=lambda at: len(prompts[at]))
    for start in range(0, len(order), size):
        some = order[start : start + size]
        batch = model.tokenizer.pad(
            {"input_ids": [prompts[at] for at in some]}, padding_side="left", return_tensors="pt"
        )
        limit = workload["sizes"]["reply_tokens"]
        rows = model.network.generate(**batch.to(workload["device"]), max_new_tokens=limit, do_sample=False)
        for at, row in zip(some, rows[:, batch["input_ids"].shape[1] :].tolist(), strict=True):
            replies[at] = row[: row.index(stop) + 1] if stop in row else row
    return {"replies": [replies[at] for at in range(len(prompts))]}


if __name__ == "__main__":
    # On a GPU, TRL's output head skips the places that have no label. Lend it that on a CPU too.
    utils._use_triton = lambda _: True
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and few batches share one
    timed(load, {"sft": sft, "dpo": dpo, "npo": npo, "grpo": grpo, "audit": audit})
