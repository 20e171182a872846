"""The peers' side of the speed benchmark, with the same adapter, optimiser and batches, and no recomputing."""

import copy
import sys
from types import SimpleNamespace

import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from speed_common import AS_SHIPPED, reward, search, timed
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
    network = AutoModelForCausalLM.from_pretrained(workload["model"], dtype="float32").to(workload["device"])
    for weight in network.parameters():
        weight.sum()  # the file is mapped, and is read only now
    return SimpleNamespace(network=network, tokenizer=AutoTokenizer.from_pretrained(workload["model"]))


def adapter(workload: dict) -> LoraConfig:
    torch.manual_seed(workload["seed"])
    rank = workload["rank"]
    return LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")


def optimizing(network, workload: dict):
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, workload["rate"], (0.9, 0.99), weight_decay=0, fused=True)
    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, [*workload["rate_shares"], 0].__getitem__)


def fitted(trainer, config, model, workload: dict, rows: list[dict], size: int, variant: str, **more) -> list[dict]:
    at_once = {"one_by_one": 1, "padded_in_fours": 4}.get(variant, size)
    settings = config(
        per_device_train_batch_size=at_once,
        gradient_accumulation_steps=size // at_once,
        max_steps=workload["sizes"]["steps"],
        train_sampling_strategy="sequential",
        gradient_checkpointing=False,
        bf16=False,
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
    running.train()
    return [entry for entry in running.state.log_history if "loss" in entry]


def sft(model, workload: dict, variant: str) -> dict:
    def config(**settings):
        return SFTConfig(**settings, max_length=None, completion_only_loss=True, padding_free=variant == "packed")

    sequences = [each for batch in workload["rendered"] for (each,) in batch]
    rows = [
        {"input_ids": s["ids"], "completion_mask": [int(at >= s["start"]) for at in range(len(s["ids"]))]}
        for s in sequences
    ]
    log = fitted(SFTTrainer, config, model, workload, rows, workload["sizes"]["batch"], variant)
    return {"losses": [entry["loss"] for entry in log]}


def dpo(model, workload: dict, variant: str) -> dict:
    def config(**settings):
        return DPOConfig(**settings, max_length=None, beta=_BETA, precompute_ref_log_probs=True)

    def row(chosen: dict, rejected: dict) -> dict:
        start, text = chosen["start"], model.tokenizer.decode
        return {
            "prompt": text(chosen["ids"][:start]),
            "chosen": text(chosen["ids"][start:]),
            "rejected": text(rejected["ids"][start:]),
        }

    rows = [row(*pair) for batch in workload["rendered"] for pair in batch]
    log = fitted(DPOTrainer, config, model, workload, rows, workload["sizes"]["batch"], variant)
    return {"losses": [entry["loss"] for entry in log]}


def grpo(model, workload: dict, variant: str) -> dict:
    sizes, model.tokenizer.response_template = workload["sizes"], _CALLS

    def config(**settings):
        lengths = {"max_completion_length": sizes["reply_tokens"], "max_tool_calling_iterations": sizes["turns"] - 1}
        return GRPOConfig(**settings, **lengths, num_generations=sizes["group_size"], beta=0.02, loss_type="grpo")

    def rewards(completions: list, **_) -> list[float]:
        return [reward(turns[-1]["content"]) for turns in completions]

    rows = [{"prompt": [{"role": "user", "content": asked}]} for asked in workload["questions"]]
    log = fitted(
        GRPOTrainer, config, model, workload, rows, sizes["group_size"], variant, reward_funcs=rewards, tools=[search]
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
        logits = network(input_ids=ids, attention_mask=mask, use_cache=False).logits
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


def audit(model, workload: dict, variant: str) -> dict:
    size = int(variant.removeprefix("batches_of_"))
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
    if not sys.argv[2].endswith(AS_SHIPPED):
        # On a GPU, TRL's output head skips the places that have no label. Lend it that on a CPU too.
        utils._use_triton = lambda _: True
    timed(load, {"sft": sft, "dpo": dpo, "npo": npo, "grpo": grpo, "audit": audit})
