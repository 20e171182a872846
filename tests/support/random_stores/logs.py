"""Application logs: plain lines, key=value fields and JSON Lines, among lines that look like Markdown."""

import json
from dataclasses import dataclass

from support.random_stores.formats import write_json_lines, write_lines

NAMES = ["app.log", "agent.log.1", "server.txt", "output", "events.2026-12-01", "logs/worker-3.out"]
JSON_NAMES = [*NAMES, "events.jsonl", "events.jsonl.2026-12-01"]
NOISE = [
    "- loaded plugin {}",
    "* Running on worker {}",
    "1. migrate table {}",
    "# restarted by {}",
    "> build {}",
    "```{}",
    '<div class="error">{}',
    "| {} | ok |",
    "    at {}.run(worker.js:41)",
    "=====",
    "---",
    "",
]


@dataclass
class Event:
    user: object
    trace: str | None
    message: str
    whole: bool
    """Whether all of it must stay."""
    page: str = "/chat"


def events_of(case, person, email_known):
    """One request's events. Only the first has the user's id, and the rest share its trace."""
    trace, stays = f"{case.rng.getrandbits(128):032x}", person is not case.subject
    if not case.keyed:
        called = case.pick(person.name, person.name, person.email if email_known else person.name)
        return [Event(None, None, f"note saved: {case.fact(person, called)}", stays)]
    said = case.pick(
        lambda: case.fact(person, "I"),
        lambda: case.fact(person, person.name),
        lambda: f'search for "{case.token(person)}" gave 3 results',
    )
    steps = [Event(None, trace, f"tool lookup returned {case.token(person)}", stays) for _ in case.some(0, 2)]
    return [Event(person.id, trace, said(), stays), *steps]


def all_events(case):
    email_known = case.ask(case.subject.id if case.keyed else None)
    requests = [events_of(case, person, email_known) for person in case.people for _ in case.some(1, 5)]
    requests += [[Event(None, None, f"cache {case.token(None)} refreshed", True)] for _ in case.some(2, 20)]
    requests += [[Event(None, None, "heartbeat ok", True)] for _ in case.some(0, 4)]
    if case.namesake:  # else nothing would show that there is one
        requests.append([Event(case.namesake.id, None, f"My name is {case.namesake.name}.", True)])
    if case.keyed and not case.namesake and case.trait("another user tells of the subject", 0.3):
        told = case.fact(case.subject, case.subject.name)
        requests.append([Event(case.pick(*case.others).id, None, told, False, f"/help/{case.token(None)}")])
    return [event for request in case.shuffled(requests) for event in request]


def as_records(case, events, nested):
    user, trace = case.pick("user_id", "user_id", "userId", "user"), case.pick("trace_id", "traceId")
    message, context = case.pick("msg", "message", "event"), case.pick("context", "extra", "attributes")
    for event, time in zip(events, sorted(case.time() for _ in events), strict=True):
        links = {key: value for key, value in [(user, event.user), (trace, event.trace)] if value is not None}
        record = {"ts": time, "level": case.pick("INFO", "INFO", "DEBUG", "WARN"), "path": event.page}
        yield record | ({context: links} if nested else links) | {message: event.message}


def as_fields(record):
    quoted = {key: json.dumps(v, ensure_ascii=False) if " " in str(v) else v for key, v in record.items()}
    return " ".join(f"{key}={value}" for key, value in quoted.items())


def as_plain(record, pattern):
    time, level, page, *links, message = record.items()
    return pattern.format(time[1], level[1], " ".join(filter(None, [page[1], as_fields(dict(links)), message[1]])))


def with_noise(case, lines):
    for _ in case.some(1, 8):
        pattern = case.pick(*NOISE)
        line = pattern.format(case.token(None)) if "{}" in pattern else pattern
        lines.insert(case.rng.randint(0, len(lines)), (line, True))
    return lines


def fill(case):
    kind = case.variant("plain log", "key=value log", "JSON log")
    case.keyed = case.trait("owner keys", 0.3 if kind == "plain log" else 0.85)
    if case.keyed:
        case.add_namesake(0.2)
    events = all_events(case)
    records = list(as_records(case, events, nested=kind == "JSON log" and case.chance(0.4)))
    noisy = case.trait("noise", 0.25 if kind == "JSON log" else 0.75)
    if kind == "JSON log" and not noisy:
        rows = [(record, list(record) if event.whole else []) for record, event in zip(records, events, strict=True)]
        write_json_lines(case, case.pick(*JSON_NAMES), rows)
        return
    pattern = case.pick("{} {} {}", "[{}] {}: {}", "{} - agent - {} - {}", "{1}:agent:{2}")
    render = {"plain log": lambda each: as_plain(each, pattern), "key=value log": as_fields, "JSON log": json.dumps}
    lines = [(render[kind](record), event.whole) for record, event in zip(records, events, strict=True)]
    write_lines(case, case.pick(*NAMES), with_noise(case, lines) if noisy else lines)
