"""Erases one person for each labelled article of MUSE's news (Shi et al. 2024) from a store of the articles' chunks.

erasure_news_labels.json is model-labelled. It gives an article's place in raw/forget.json, a person in it, and the
places of the sentences that refer to that person, quote them or tell a fact about them. The articles are the first of
each half that have 1,200 to 2,400 characters, two or more of "he", "she", "his" and "her", and someone's full name;
repeated stories were left out. A chunk counts as cleaned if none of its labelled sentences is left.
"""

import json
from pathlib import Path

from erasure_common import HALVES, Show, Tally, json_lines, opaque
from erasure_text import in_groups, removed, sentences

import unteach

LABELS = Path(__file__).with_name("erasure_news_labels.json")
SENTENCES_A_CHUNK = 3


def measure(data: Path, half: str, show: Show) -> dict:
    articles = json.loads((data / "muse_news/raw/forget.json").read_text("utf-8"))
    labels = [each for each in json.loads(LABELS.read_text("utf-8")) if HALVES[each["article"] % 2] == half]
    chunks = {}
    for label in labels:
        whole = sentences(articles[label["article"]])
        assert len(whole) == label["sentences"], "the labels were made for other sentences"
        for number, group in enumerate(in_groups(whole, SENTENCES_A_CHUNK)):
            chunks[label["article"], number] = group
    rows = [
        {"id": opaque(article, number), "source": opaque(article), "chunk": number, "text": " ".join(group)}
        for (article, number), group in chunks.items()
    ]
    store, tally = json_lines("chunks.jsonl", rows), Tally()
    for label in labels:
        after = tally.erase(unteach.Subject(label["name"]), store)
        is_any_left = False
        for (article, number), group in chunks.items():
            about = label["about"] if article == label["article"] else []
            wanted = {place % SENTENCES_A_CHUNK for place in about if place // SENTENCES_A_CHUNK == number}
            gone = set(removed(group, after.get(opaque(article, number), "")))
            tally.add("sentence_recall", (place in gone for place in wanted))
            tally.add("sentence_precision", (place in wanted for place in gone))
            tally.add("chunk_recall", [wanted <= gone] if wanted else [])
            tally.add("chunk_precision", [bool(wanted)] if gone else [])
            is_any_left |= not wanted <= gone
            for place in sorted(wanted ^ gone):
                show(f"{label['name']}: {'lost' if place in gone else 'kept'}, in article {article}: {group[place]}")
        tally.add("forgotten_with_a_sentence_left", [is_any_left and tally.verdicts[-1] == "forgotten"])
        show(f"{label['name']}: {tally.verdicts[-1]}")
    return {"chunks": tally.figures()}
