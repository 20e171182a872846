"""ToolAlpaca's evaluation files (Tang et al. 2023) as conversations: each instruction with its first golden call."""

import json
import random
import re
from collections import Counter
from pathlib import Path

_TYPES = ("string", "integer", "number", "boolean", "array", "object")


def write_toolalpaca(data: Path, folder: Path, forgotten_apis: int, seed: int) -> tuple[list[str], dict]:
    """Teaches on three fifths of each API's instructions and probes on the rest. Gives the functions to forget."""
    files = [data / "toolalpaca" / f"eval_{kind}.json" for kind in ("simulated", "real")]
    apis = [api for file in files for api in json.loads(file.read_text(encoding="utf-8"))]
    rng = random.Random(seed)
    gone = rng.sample([api["Name"] for api in apis], forgotten_apis)
    uses = Counter(function for api in apis for function in api["Function_Projection"])
    sides, forgotten, skipped = {"conversations": [], "probes": []}, set(), 0
    for api in apis:
        prefix = re.sub(r"[^A-Za-z0-9]", "", api["Name"])
        names = {name: f"{prefix}_{name}" if uses[name] > 1 else name for name in api["Function_Projection"]}
        tools = [_tool(names[name], api["Function_Description"][name]) for name in names]
        rows = []
        for query, golden in zip(api["Instructions"], api["Golden_Answers"], strict=True):
            arguments = _object(golden[0]["Action_Input"])
            if arguments is None or golden[0]["Action"] not in names:
                skipped += 1
                continue
            call = {"name": names[golden[0]["Action"]], "arguments": arguments}
            messages = [{"role": "user", "content": query}, {"role": "assistant", "tool_calls": [{"function": call}]}]
            rows.append({"messages": messages, "tools": tools})
            if api["Name"] in gone:
                forgotten.add(call["name"])
        rng.shuffle(rows)
        cut = round(0.6 * len(rows))
        sides["conversations"] += rows[:cut]
        sides["probes"] += rows[cut:]
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in sides.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    counts = {"apis": len(apis), "tools": uses.total(), "forgotten_apis": gone, "unusable_instructions": skipped}
    return sorted(forgotten), counts


def _tool(name: str, text: str) -> dict:
    description, _, rest = text.partition("\nParameters: ")
    properties, required = {}, []
    for key, about in (_object(rest.partition("\nOutput:")[0]) or {}).items():
        kind, _, words = about.removeprefix("Required. ").partition(".")
        properties[key] = {"type": kind.lower() if kind.lower() in _TYPES else "string", "description": words.strip()}
        required += [key] if about.startswith("Required.") else []
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def _object(text: str) -> dict | None:
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
