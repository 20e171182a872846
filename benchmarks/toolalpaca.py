"""Divides ToolAlpaca's evaluation files (Tang et al. 2023) into conversations to teach and probes."""

import json
import random
from pathlib import Path

from unteach.core.chat import Conversation, openai_messages
from unteach.data.public import DatasetRecord, read_toolalpaca
from unteach.data.rows import json_rows


def write_conversations(path: Path, chats: list[Conversation]) -> None:
    rows = ({"messages": openai_messages(c.messages), "tools": [t.as_openai() for t in c.tools]} for c in chats)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def write_toolalpaca(data: Path, folder: Path, forgotten_apis: int, seed: int) -> tuple[list[str], dict]:
    """Teaches on three fifths of each API's instructions and probes on the rest. Gives the functions to forget."""
    files = [data / "toolalpaca" / f"eval_{kind}.json" for kind in ("simulated", "real")]
    apis = [DatasetRecord(api, file, line) for file in files for line, api in json_rows(file.read_text("utf-8"), file)]
    rng, read = random.Random(seed), list(read_toolalpaca(apis))
    gone = rng.sample([api.value["Name"] for api in apis], forgotten_apis)
    usable = [each for each in read if isinstance(each, Conversation)]
    sides, forgotten = {"conversations": [], "probes": []}, set()
    for api in apis:
        chats = [each for each in usable if each.source.startswith(f"{api.where},")]
        forgotten |= {name for each in chats for name in each.called if api.value["Name"] in gone}
        rng.shuffle(chats)
        cut = round(0.6 * len(chats))
        sides["conversations"] += chats[:cut]
        sides["probes"] += chats[cut:]
    folder.mkdir(parents=True, exist_ok=True)
    for name, chats in sides.items():
        write_conversations(folder / f"{name}.jsonl", chats)
    tools = sum(len(api.value["Function_Projection"]) for api in apis)
    counts = {
        "apis": len(apis),
        "tools": tools,
        "forgotten_apis": gone,
        "unusable_instructions": len(read) - len(usable),
    }
    return sorted(forgotten), counts
