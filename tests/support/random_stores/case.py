"""The people of one store, the facts planted in it, and what has to stay."""

import random
import uuid
from dataclasses import dataclass

import unteach

FIRST_NAMES = {
    "She": ["Odile", "Marta", "Priya", "Zoë", "Amara", "Ingrid", "Yuki", "Rose", "Fatima", "Chloé", "Hannah", "Grace"],
    "He": ["Hugo", "Tomasz", "Kwame", "José", "Arjun", "Mark", "Søren", "Daniel", "Omar", "Kenji", "Lucas", "Frank"],
}
SURNAMES = [
    *("Brantwick", "Okafor", "Lindqvist", "Müller", "Nakamura", "O'Connell", "Baker", "Fernández", "Kowalczyk"),
    *("Haddad", "Nguyen", "Whitlock-Reyes", "Young", "Petrossian", "Sharma", "Dubois", "Castellano", "Smith"),
]
# The verb after a name, the verb after "I", and the rest.
FACTS = [
    ("is", "am", "allergic to {}"),
    ("takes", "take", "{} every morning"),
    ("was", "was", "treated for {} last spring"),
    ("keeps", "keep", "a spare key under the {} pot"),
    ("owes", "owe", "4,200 euros on the {} loan"),
    ("has", "have", "applied for a job on the {} project"),
    ("moved", "moved", "to a flat behind the {} works in 2021"),
    ("uses", "use", "the word {} to reset passwords"),
    ("failed", "failed", "the {} exam twice"),
]


@dataclass(frozen=True)
class Person:
    first: str
    last: str
    pronoun: str
    id: str | int
    email: str
    phone: str

    @property
    def name(self):
        return f"{self.first} {self.last}"


class Case:
    """`others` may hold a relative and someone with the subject's first name. A namesake is added on request."""

    def __init__(self, seed, folder):
        self.seed, self.folder, self.rng = seed, folder, random.Random(seed)
        self.traits = []
        self.keyed = False
        self.secrets, self.bystanders = set(), set()
        self.readers, self.kept = {}, []
        self.namesake = self.request = None
        self.new_id = self.ids(self.pick("number", "prefixed", "uuid"), self.pick("u-", "usr_", "U"))
        self._contacts = iter(self.rng.sample(range(100, 1000), 20))
        firsts = self.rng.sample([(first, pronoun) for pronoun, pool in FIRST_NAMES.items() for first in pool], 9)
        names = list(zip(firsts, self.rng.sample(SURNAMES, 9), strict=True))
        (first, last), people = names[0], names[: self.rng.randint(5, 7)]
        if self.trait("a relative", 0.5):
            people.append((names[7][0], last))
        if self.trait("a shared first name", 0.4):
            people.append((first, names[8][1]))
        self.people = [self._person(*first, last) for first, last in self.shuffled(people)]
        self.subject = next(each for each in self.people if (each.first, each.last) == (first[0], last))
        self.others = [each for each in self.people if each is not self.subject]

    def _person(self, first, pronoun, last):
        number = next(self._contacts)
        box = self.pick(f"{first}.{last}", f"{first[0]}{last}", self.pick("skylark", "mail", "bluefox"))
        email = f"{''.join(c for c in box.lower() if c.isascii() and c != chr(39))}{number}@example.org"
        return Person(first, last, pronoun, self.new_id(), email, f"+44 7700 900{number}")

    def add_namesake(self, chance):
        if self.trait("a namesake", chance):
            self.namesake = self._person(self.subject.first, self.subject.pronoun, self.subject.last)
            self.others.append(self.namesake)
            self.people = self.shuffled([*self.people, self.namesake])

    def ask(self, user_id=None):
        """Returns whether the request gives the subject's email address."""
        email = self.trait("asked with an email address", 0.4)
        ids = [] if user_id is None else [user_id]
        self.request = unteach.Subject(self.subject.name, [self.subject.email] if email else [], ids)
        return email

    def pick(self, *options):
        return self.rng.choice(options)

    def chance(self, share):
        return self.rng.random() < share

    def shuffled(self, items):
        return self.rng.sample(items, len(items))

    def some(self, least, most):
        return range(self.rng.randint(least, most))

    def trait(self, label, share):
        if has := self.chance(share):
            self.traits.append(label)
        return has

    def variant(self, *labels):
        self.traits.append(label := self.pick(*labels))
        return label

    def ids(self, kind, prefix=""):
        """Numbers start at 1 in every sequence, so that they collide as they do in real tables."""
        numbers = iter(range(1, 10_000))
        return {
            "number": lambda: next(numbers),
            "prefixed": lambda: f"{prefix}{next(numbers)}",
            "uuid": lambda: str(uuid.UUID(int=self.rng.getrandbits(128), version=4)),
        }[kind]

    def time(self):
        month, day, hour, minute = (self.rng.randint(1, most) for most in (12, 28, 23, 59))
        return f"2026-{month:02}-{day:02}T{hour:02}:{minute:02}:00Z"

    def token(self, owner):
        """A new word for a fact. What has no owner counts as a bystander's."""
        word = "".join(self.rng.choice("bdfgklmnprtvz") + self.rng.choice("aeiou") for _ in range(6))
        (self.secrets if owner is self.subject else self.bystanders).add(word)
        return word

    def fact(self, owner, called):
        verb, own_verb, rest = self.pick(*FACTS)
        return f"{called} {own_verb if called == 'I' else verb} {rest.format(self.token(owner))}."

    def keep(self, place, fields):
        """A record of this file or table must still have these fields, with these values."""
        self.kept.append((place, fields))
