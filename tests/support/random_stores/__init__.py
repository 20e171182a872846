"""Random stores in which everything has a known owner. Each fact holds a made-up word that occurs in no other.

To look at one, from tests/: `python -m support.random_stores SEED FOLDER`.
"""

from support.random_stores import chats, documents, logs, schemas
from support.random_stores.case import Case

KINDS = (logs, documents, chats, schemas)


def build(seed, folder):
    folder.mkdir(parents=True)
    case = Case(seed, folder)
    KINDS[seed % len(KINDS)].fill(case)
    return case
