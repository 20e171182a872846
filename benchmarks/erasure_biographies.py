"""Erases each person of RWKU (Jin et al. 2024) from a store of chunks that holds the biographies of them all.

A chunk of the subject's counts as removed if none of its sentences is left. Anyone else's counts as removed if it
lost a sentence that does not give the subject's name.
"""

import json
from pathlib import Path

from erasure_common import Show, Tally, half_of, json_lines, opaque
from erasure_text import any_left, in_groups, removed, sentences

import unteach

SENTENCES_A_CHUNK = 3


def read_people(data: Path, half: str) -> dict[str, list[str]]:
    files = half_of(sorted((data / "rwku/Target").glob("*/passage.json")), half)
    passages = [json.loads(file.read_text("utf-8")) for file in files]
    # A title after a comma is no part of the name that a request would give.
    return {each[0]["subject"].partition(",")[0]: [passage["text"] for passage in each] for each in passages}


def chunks_of(name: str, passages: list[str], layout: str) -> list[tuple[str, int, list[str]]]:
    """Each chunk's source, number and sentences."""
    if layout == "a_document_a_person":
        return [(opaque(name), number, sentences(text)) for number, text in enumerate(passages)]
    return [
        (opaque(name, place), number, group)
        for place, text in enumerate(passages)
        for number, group in enumerate(in_groups(sentences(text), SENTENCES_A_CHUNK))
    ]


def measure(data: Path, half: str, show: Show) -> dict:
    people = read_people(data, half)
    layouts = ("a_document_a_person", "a_document_a_passage")
    return {layout: measure_layout(people, layout, show) for layout in layouts}


def measure_layout(people: dict[str, list[str]], layout: str, show: Show) -> dict:
    rows, chunks, tally = [], [], Tally()
    for name, passages in people.items():
        for source, number, group in chunks_of(name, passages, layout):
            rows.append({"id": opaque(source, number), "source": source, "chunk": number, "text": " ".join(group)})
            chunks.append((rows[-1]["id"], name, group))
    store = json_lines("chunks.jsonl", rows)
    for name in people:
        after = tally.erase(unteach.Subject(name), store)
        for key, owner, group in chunks:
            text = after.get(key, "")
            if owner == name:
                tally.add("recall", [gone := not any_left(group, text)])
                if gone:
                    tally.add("precision", [True])
                else:
                    show(f"{layout}, {name}: kept {text}")
            elif lost := [group[place] for place in removed(group, text) if name not in group[place]]:
                tally.add("precision", [False])
                show(f"{layout}, {name}: lost, of {owner}: {' '.join(lost)}")
    return tally.figures()
