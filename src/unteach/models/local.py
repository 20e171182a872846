"""A Hugging Face causal LM on this machine: loading, replying and saving."""

import gc
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import torch
import transformers
from safetensors import SafetensorError, safe_open
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from unteach.core.chat import Conversation, Reply
from unteach.core.errors import BadInputError, error_summary
from unteach.models.generation import generate
from unteach.models.layers import DeviceAndPrecision, place, placement_of
from unteach.models.protocol import Model, SamplingSettings, folder_of
from unteach.models.ranks.process_group import PROCESS_GROUP, on_every_rank
from unteach.models.ranks.sharding import shard, state_on_disk
from unteach.models.renderer import ChatRenderer

_UNSTATED_CONTEXT = 1_000_000
_COMPARED = 64
_TOKENIZER_FILES = ("tokenizer.*", "vocab*", "*.model", "*.tiktoken", "tekken.json", "tokenizer_config.json")


@dataclass
class LocalModel:
    """A loaded network, with the renderer of its chat template."""

    network: Any
    renderer: ChatRenderer

    @classmethod
    def load(cls, model: Model, *, float32: bool = False) -> Self:
        """With `float32` the weights are exact enough to be trained in full, whatever the arithmetic."""
        renderer, folder = load_renderer(model), folder_of(model)
        name = str(folder.absolute()) if folder else model.name
        return cls(_load_network(Model(name=name, device=model.device, precision=model.precision), float32), renderer)

    def reply(self, prompts: Sequence[Conversation], sampling: SamplingSettings) -> list[Reply]:
        renderer = self.renderer
        replies: dict[int, Reply] = {}
        fitting, openings = {}, [sampling.opening] * len(prompts)
        for index, prompt in enumerate(prompts):
            try:
                if (last := prompt.messages[-1]).role == "assistant":
                    prompt, openings[index] = prompt.with_messages(prompt.messages[:-1]), last.content
                ids = renderer.prompt(prompt, openings[index])
                if len(ids) >= renderer.context:
                    raise BadInputError(f"the prompt is longer than the model's context of {renderer.context:,} tokens")
                fitting[index] = ids
            except BadInputError as error:
                replies[index] = Reply(error=str(error))
        sampled = generate(self.network, list(fitting.values()), sampling, renderer.stop_ids, renderer.context)
        for index, (ids, log_prob) in zip(fitting, sampled, strict=True):
            message = renderer.parse(ids, fitting[index], prompts[index].tools or (), openings[index])
            cut_off = ids[-1] not in renderer.stop_ids
            replies[index] = Reply(message=message, cut_off=cut_off, token_ids=ids, log_prob=log_prob)
        return [replies[index] for index in range(len(prompts))]

    def save(self, folder: Path) -> None:
        """Weights, tokenizer and the template that was trained on, as plain `transformers` loads them.

        Float32 weights under bfloat16 arithmetic are rounded, as that arithmetic rounded their matrices.
        """
        self.network.generation_config.eos_token_id = sorted(self.renderer.stop_ids)
        dtype = torch.bfloat16 if placement_of(self.network).is_mixed else self.network.dtype
        if PROCESS_GROUP.get().is_sharded or dtype != self.network.dtype:
            folder.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=folder) as scratch:
                self.network.save_pretrained(folder, state_dict=state_on_disk(self.network, Path(scratch), dtype))
            AutoConfig.from_pretrained(folder, dtype=dtype).save_pretrained(folder)
        else:
            self.network.save_pretrained(folder)
        self.renderer.tokenizer.chat_template = self.renderer.template.source
        self.renderer.tokenizer.save_pretrained(folder)
        for file in folder.glob("*.safetensors"):  # written for the owner alone, though a server may run as another
            shutil.copymode(folder / "config.json", file)


@on_every_rank
def _load_network(model: Model, float32: bool) -> Any:
    gc.collect()  # networks hold reference cycles, and an earlier one must be gone before this one comes
    ranks, device = PROCESS_GROUP.get(), pick_device(model)
    precision = pick_precision(model, device)
    dtype = torch.float32 if float32 else precision
    with _loading(model):
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            model.name,
            dtype="auto" if ranks.is_sharded else dtype,  # unconverted weights are only mapped from their files
            use_safetensors=True,  # other formats are pickles
            trust_remote_code=False,
            output_loading_info=True,
        )
        network, info = loaded
        if info["missing_keys"]:
            raise BadInputError(f"its files lack {len(info['missing_keys'])} of its weights")
        # Each process reads its own files, and a stale copy would answer a part of the audit.
        sample = torch.cat([weight.detach().flatten()[:_COMPARED].float() for weight in network.parameters()])
        if len(set(ranks.gather(sample.numpy().tobytes()))) > 1:
            raise BadInputError("its files differ between this job's machines; give them all the same")
    place(network, DeviceAndPrecision(device, is_mixed=float32 and precision == torch.bfloat16))
    if ranks.is_sharded:
        shard(network, dtype)
    else:
        torch.nn.Module.to(network, device)
    return ranks.mirror(network.eval())


def load_config(model: Model) -> Any:
    folder = folder_of(model)
    with _loading(model):
        if folder is None and (Path(model.name).is_absolute() or model.name.startswith(".")):
            raise BadInputError("there is no such folder")
        if folder and (folder / "adapter_config.json").exists():
            raise BadInputError("it holds an adapter; merge that into its base model first")
        if folder and not (folder / "config.json").exists():
            raise BadInputError("the folder has no config.json")
        if folder and not any(folder.glob("*.safetensors")):
            raise BadInputError("the folder has no .safetensors weights (pickled ones are never loaded)")
        if folder and (lost := _lost_shard(folder)):
            raise BadInputError(f"its index lists {lost}, which is not in the folder")
        for file in folder.glob("*.safetensors") if folder else ():
            with safe_open(file, "pt"):  # reads only the header, and refuses a file that was cut short
                pass
        return AutoConfig.from_pretrained(model.name, trust_remote_code=False)


def _lost_shard(folder: Path) -> str | None:
    index = folder / "model.safetensors.index.json"
    if not index.exists() or (folder / "model.safetensors").exists():
        return None
    match json.loads(index.read_bytes()):
        case {"weight_map": dict() as shards}:
            return min((name for name in set(map(str, shards.values())) if not (folder / name).exists()), default=None)
    raise BadInputError(f"{index.name} has no weight_map")


def load_renderer(model: Model) -> ChatRenderer:
    """Needs no weights, so inputs can be checked before anything slow starts."""
    config = load_config(model).get_text_config()
    with _loading(model):
        if (folder := folder_of(model)) and not any(any(folder.glob(each)) for each in _TOKENIZER_FILES):
            raise BadInputError("the folder has no tokenizer; save the model's tokenizer there too")
        tokenizer = AutoTokenizer.from_pretrained(model.name, trust_remote_code=False)
        try:
            stops = GenerationConfig.from_pretrained(model.name).eos_token_id
        except OSError:
            stops = getattr(config, "eos_token_id", None)
        context = getattr(config, "max_position_embeddings", None) or _UNSTATED_CONTEXT
        return ChatRenderer(tokenizer, context, [stops] if isinstance(stops, int) else stops or ())


def pick_device(model: Model) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if model.device == "auto":
        return next(name for name, available in present.items() if available)
    if not present[model.device]:
        raise BadInputError(f"The device {model.device!r} is not available on this machine. Use --device auto.")
    return model.device


def pick_precision(model: Model, device: str) -> torch.dtype:
    """The type to compute in. By default it is the checkpoint's own, if the device is fast in that."""
    if (device, model.precision) == ("cpu", "bfloat16") and not _has_bfloat16():
        raise BadInputError(
            "This processor has no bfloat16 arithmetic, so the model would run slowly. Use --precision float32."
        )
    if model.precision != "auto":
        return torch.bfloat16 if model.precision == "bfloat16" else torch.float32
    own: torch.dtype = load_config(model).dtype or torch.float32
    is_fast = device == "cuda" or (device == "cpu" and own == torch.bfloat16 and _has_bfloat16())
    return own if is_fast else torch.float32


def _has_bfloat16() -> bool:
    return any(has for name, has in torch.cpu.get_capabilities().items() if "bf16" in name)


@contextmanager
def _loading(model: Model) -> Iterator[None]:
    transformers.utils.logging.disable_progress_bar()
    try:
        yield
    except (BadInputError, OSError, ValueError, KeyError, RuntimeError, ImportError, SafetensorError) as error:
        cause = error_summary(error).rstrip(".")
        if isinstance(error, OSError) and folder_of(model) is None:
            cause = f"it is not a folder here, and the model hub did not supply it ({cause})"
        raise BadInputError(f"The model {model.name!r} cannot be loaded: {cause}.") from None
