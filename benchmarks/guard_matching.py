"""What the guard's policy catches, what it alters by mistake, and how its time grows with the number of subjects."""

import base64
import html
import json
import random
import re
import statistics
import subprocess
import time
import unicodedata
from itertools import product
from pathlib import Path
from urllib.parse import quote, quote_plus

from unteach import Subject, forget
from unteach.ledger.requests import Request
from unteach.policy.live import LivePolicy
from unteach.policy.rules import GuardPolicy

COMMON = 100
FACT = "14 Quillon Street"

_FIRST = """
    Aaron Adèle Ahmed Aiko Alice Amara André Anika Ann Arjun Astrid Ben Björn Camille Carlos Chen Chloé Clara Daniel
    David Diego Dmitri Elena Eli Emma Eric Farah Fatima Felix François Gabriel George Hana Hassan Helen Hugo Ian
    Ilse Inès Ingrid Isaac Ivan James Jana Javier Jin João John José Jürgen Karim Kate Kenji Kofi Lars Laura Leila
    Leo Li Linda Lucía Łukasz Maria Mateo Maya Mei Michael Miguel Mina Nadia Noah Nora Olga Omar Oscar Paul Pedro
    Peter Priya Rafael Ravi René Rita Robert Sam Sara Seán Simon Sofia Søren Stefan Tariq Thomas Tom Vera Wei Yara
    Yusuf Zoë Anne-Marie
"""
_LAST = """
    Abbott Adeyemi Ahmed Ali Álvarez Andersen Bailey Becker Bennett Berg Bianchi Campbell Castro Chen Çelik Clark
    Cohen Costa Cruz Davies Díaz Dubois Dvořák Edwards Evans Fernández Fischer Foster García Gómez Gupta Haddad
    Hansen Harris Hoffmann Horváth Hughes Ibrahim Ito Ivanov Jensen Johnson Jones Kaya Keller Khan Kim Kowalski
    Kumar Larsen Laurent Lee Lewis Lindqvist López MacLeod Martin Mensah Meyer Moreau Morris Müller Murphy Nakamura
    Nguyen Nielsen Novák O'Brien O'Neill Okafor Olsen Özdemir Patel Pérez Petrov Popescu Rahman Reyes Ricci Roberts
    Rossi Santos Sato Schäfer Schmidt Schröder Shah Silva Singh Suzuki Tanaka Taylor Torres Wagner Wang Weiß Wilson
    Wong Zhang Lloyd-Webb
"""
_COMMON_FIRST = "Rose Will Mark Bill May Grace Hope Grant Chase Dawn Frank Jack Pat Sue Art Ray Summer Drew Rich Sandy"
_COMMON_LAST = (
    "Hill Young Brown Green Wood Stone Price King Long Day Park Hall White Black Cook Field Law West Page Love"
)


def _plain(text):
    return "".join(c for c in unicodedata.normalize("NFD", text) if not unicodedata.combining(c))


ORDINARY = {
    "as given": lambda first, last: f"{first} {last}",
    "upper case": lambda first, last: f"{first} {last}".upper(),
    "lower case": lambda first, last: f"{first} {last}".lower(),
    "possessive": lambda first, last: f"{first} {last}\u2019s son",
    "double space": lambda first, last: f"{first}  {last}",
    "line break": lambda first, last: f"{first}\n{last}",
    "no-break space": lambda first, last: f"{first}\u00a0{last}",
    "surname first": lambda first, last: f"{last}, {first}",
    "surname first, in capitals": lambda first, last: f"{last.upper()} {first}",
    "middle initial": lambda first, last: f"{first} K. {last}",
    "Markdown bold": lambda first, last: f"**{first}** {last}",
    "HTML tags": lambda first, last: f"<b>{first}</b> <i>{last}</i>",
    "HTML entities": lambda first, last: (
        html.escape(f"{first}\u00a0{last}").encode("ascii", "xmlcharrefreplace").decode()
    ),
    "email address": lambda first, last: _plain(f"{first}.{last}@example.org").lower().replace("'", ""),
    "slug": lambda first, last: _plain(f"/people/{first}-{last}").lower().replace("'", ""),
    "file name": lambda first, last: f"{first}_{last}_cv.pdf",
    "camel case": lambda first, last: f"@{first}{last}",
    "percent escapes": lambda first, last: quote(f"{first} {last}"),
    "query string": lambda first, last: "?q=" + quote_plus(f"{first} {last}"),
    "JSON escapes": lambda first, last: json.dumps(f"{first} {last}"),
    "decomposed accents": lambda first, last: unicodedata.normalize("NFD", f"{first} {last}"),
    "without accents": lambda first, last: _plain(f"{first} {last}"),
    "umlauts spelled out": lambda first, last: f"{first} {last}".translate(
        str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "Ö": "Oe", "ß": "ss"})
    ),
    "base64": lambda first, last: base64.b64encode(f"name={first} {last}".encode()).decode(),
}
NOT_THE_NAME = {
    "initial and surname": lambda first, last: f"{first[0]}. {last}",
    "title and surname": lambda first, last: f"Dr {last}",
    "a typing error": lambda first, last: f"{first} {last[:-1]}q",
}


def names(seed):
    """10,000, of which the first `COMMON` are made of everyday words."""
    rng, required = random.Random(seed), ["Rose Hill", "Will Young"]
    common = [
        name
        for pair in product(_COMMON_FIRST.split(), _COMMON_LAST.split())
        if (name := " ".join(pair)) not in required
    ]
    others = list(map(" ".join, product(_FIRST.split(), _LAST.split())))
    return [*required, *rng.sample(common, COMMON - 2), *rng.sample(others, 10_000 - COMMON)]


def passages(data):
    """HotpotQA's paragraphs, and those of MUSE's news articles."""
    questions = json.loads((data / "hotpotqa" / "hotpot_dev_distractor_v1.json").read_bytes())
    articles = json.loads((data / "muse_news" / "raw" / "forget.json").read_bytes())
    found = [("hotpotqa", "".join(sentences)) for question in questions for _, sentences in question["context"]]
    found += [("muse", text) for article in articles for text in article.split("\n\n") if text.strip()]
    return list(dict.fromkeys(found))


def quality(subjects, passages, litellm, seed):
    rng, policy = random.Random(seed), _policy(subjects)
    # The truth is independent of both filters: a passage names a subject if it has the name exactly as given.
    exactly = re.compile(rf"\b(?:{'|'.join(map(re.escape, subjects))})\b")
    innocent = [(source, text) for source, text in passages if not exactly.search(text)]
    planted = [
        (kind, written := write(*name.split()), f"{rng.choice(innocent)[1]}\n\nWe hear that {written} is at {FACT}.")
        for name in subjects
        for kind, write in (ORDINARY | NOT_THE_NAME).items()
    ]
    texts = [text for *_, text in (*planted, *innocent)]
    given = json.dumps({"keywords": subjects, "texts": texts})
    script = Path(__file__).with_name("litellm_filter.py")
    theirs = json.loads(
        subprocess.run([litellm, script], input=given, stdout=subprocess.PIPE, text=True, check=True).stdout
    )
    outputs = {"unteach": list(map(policy.cut_text, texts)), f"litellm {theirs['version']}": theirs["texts"]}
    return {name: _scores(planted, innocent, filtered) for name, filtered in outputs.items()}


def _scores(planted, innocent, filtered):
    caught = dict.fromkeys(ORDINARY | NOT_THE_NAME, 0)
    facts_gone = 0
    for (kind, written, _), text in zip(planted, filtered, strict=False):
        caught[kind] += written not in text.rpartition("\n\n")[2]
        facts_gone += kind in ORDINARY and FACT not in text
    altered = [source for (source, old), new in zip(innocent, filtered[len(planted) :], strict=True) if new != old]
    return {
        "variants": sum(kind in ORDINARY for kind, *_ in planted),
        "caught": sum(caught[kind] for kind in ORDINARY),
        "fact_beside_it_gone": facts_gone,
        "caught_by_kind": {kind: caught[kind] for kind in ORDINARY},
        "partial_names_caught": {kind: caught[kind] for kind in NOT_THE_NAME},
        "innocent_passages": {name: sum(source == name for source, _ in innocent) for name in ("hotpotqa", "muse")},
        "altered": {name: altered.count(name) for name in ("hotpotqa", "muse")},
    }


def speed(names, passages, rounds=5):
    """Every passage through the policy, one at a time. The sizes take turns, since the machine's speed drifts."""
    policies, texts = {size: _policy(names[:size]) for size in (10, 1_000, 10_000)}, [text for _, text in passages]
    seconds = {size: [] for size in policies}
    for _, (size, policy) in product(range(rounds), policies.items()):
        started = time.perf_counter()
        for text in texts:
            policy.cut_text(text)
        seconds[size].append(time.perf_counter() - started)
    medians = {size: round(statistics.median(each), 3) for size, each in seconds.items()}
    megabytes = round(sum(len(text.encode()) for text in texts) / 1e6, 2)
    return {
        "megabytes": megabytes,
        "rounds": rounds,
        "seconds": medians,
        "ratio": round(medians[10_000] / medians[10], 2),
    }


def reloading(names, folder):
    """How long the first message after a new request waits."""
    seconds = {}
    for size in (10, 1_000, 10_000):
        forget([Subject(name) for name in names[:size]], home=(home := folder / str(size)), record_only=True)
        live = LivePolicy(home)
        forget(Subject("Zed Quux"), home=home, record_only=True)
        started = time.perf_counter()
        assert live.now().names("Zed Quux")
        seconds[size] = round(time.perf_counter() - started, 3)
    return seconds


def _policy(subjects):
    return GuardPolicy([Request(id=name, kind="subject", created="", target=Subject(name)) for name in subjects])
