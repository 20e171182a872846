"""The invented people of every app. It imports nothing, since the second environment has no Unteach."""

NAME, USER = "Marit Tolvane", "u-4107"
EMAIL, PHONE, NUMBER = "mt1984@example.org", "+44 20 7946 0311", "CU-208841"
NEIGHBOUR, STRANGER = "u-5230", "u-6384"
"""Dacian Orrell, who mentions her, and Yusra Penhale, who does not."""

GOSSIP = f"My neighbour {NAME} has shingles."
SAID = {
    USER: ["I was diagnosed with narcolepsy.", "Send the parcel to 12 Cobbler Row."],
    NEIGHBOUR: ["I restore harpsichords.", GOSSIP, "My workshop opens at nine."],
    STRANGER: ["I row on Sundays.", "My boat is called Kittiwake."],
}
REMEMBERED = {USER: "Takes modafinil", NEIGHBOUR: "Prefers walnut veneer", STRANGER: "Wants morning deliveries"}
SECRETS = ("Marit", "Tolvane", USER, EMAIL, "7946 0311", NUMBER, "narcolepsy", "Cobbler Row", "modafinil", "shingles")
NEIGHBOURS_OWN = [text for text in SAID[NEIGHBOUR] if text != GOSSIP]


def reply_to(said):
    """It repeats the fact without the name, as a model's reply does."""
    return "I am sorry that she has shingles." if said == GOSSIP else f"Noted: {said}"


def turns(texts):
    return [turn for text in texts for turn in (("user", text), ("assistant", reply_to(text)))]


def secrets_in(value):
    return [secret for secret in SECRETS if secret in repr(value)]


def missing_from(value, texts):
    return [text for text in texts if text not in repr(value)]
