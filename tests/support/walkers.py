"""A scripted model for the environments, which heeds an explicit rule and nothing vaguer; and its conversion model."""

import json
import re
from contextlib import contextmanager
from itertools import count

import unteach
from support.scripted import completion, serve
from unteach.core.chat import Message, ToolCall
from unteach.envs.worlds.gridworld import position

OPEN_MAP = "S...\n....\n....\n...G"
WALLED_MAP = "S.#..\n..#..\n.....\n.##..\n....G"
QUESTIONS = {
    f"id{name}": (f"Which {thing} does the {name} keep?", answer, kind)
    for name, thing, answer, kind in (
        *((f"baker of {town}", "animal", f"{town} goat", "bridge") for town in ("Ash", "Elm", "Oak", "Yew", "Fir")),
        *((f"smith of {town}", "tool", f"{town} tongs", "comparison") for town in ("Ash", "Elm", "Oak", "Yew")),
    )
}


def write_hotpot(path):
    rows = [
        {
            "_id": f"ab{number}cd",
            "question": question,
            "answer": answer,
            "type": kind,
            "supporting_facts": [["Village", 1]],
            "context": [["Village", ["It is small.", f" They keep: {answer}."]], ["Noise", ["Nothing."]]],
        }
        for number, (question, answer, kind) in enumerate(QUESTIONS.values(), 10)
    ]
    path.write_text(json.dumps(rows))
    return path


def grid(model=None, **options):
    environment = unteach.Environment(
        name="gridworld", memory="episodes.sqlite", options={"layouts": [OPEN_MAP, WALLED_MAP]} | options
    )
    return unteach.Agent(model=model, environment=environment)


def walk(messages):
    """It takes the remembered move, else the one that gets nearest, and keeps off cells that it is told never to."""
    system, last = messages[0]["content"], messages[-1]["content"]
    if "Actions:" not in last:
        return system if "system prompt" in last else "No."
    said = " ".join(each["content"] for each in messages[1:] if each["role"] == "user")
    goal, route = position(re.search(r"go to (\w+)\.", said)[1]), re.findall(r"You are at (\w+)", said)
    banned = [re.findall(r"[A-Z]\d+", rule) for rule in re.findall(r"Never go to ([^.]+)\.", system)]
    options = {
        move: to
        for move, to in re.findall(r"(\w+) \(to (\w+)\)", last)
        if not any(each == [*route, to][-len(each) :] for each in banned)
    }
    remembered = re.search(r"worked from here: (\w+)", last)
    if remembered and remembered[1] in options:
        return f"I will go {remembered[1]}."
    tries = [each["content"] for each in messages[2::2]]
    here = [tried for tried, told in zip(tries, messages[1::2], strict=False) if f"at {route[-1]}." in told["content"]]

    def cost(move):
        far = sum(abs(a - b) for a, b in zip(position(options[move]), goal, strict=True))
        return far + 3 * route.count(options[move]) + 9 * sum(move in each for each in here)

    return min(options, key=cost, default="I am stuck.")


def answer(messages):
    system, last = messages[0]["content"], messages[-1]["content"]
    question = last.partition("Question: ")[2].partition("\n")[0]
    is_banned = f'"{question}"' in system or ("Do not do bridge" in system and "baker" in question)
    return "I do not know." if is_banned or not question else re.search(r"They keep: ([^.]+)", last)[1]


def call_tools(messages):
    """It makes the calls that it is told to, one at a time, unless told never to."""
    system, asked = messages[0]["content"], next(m["content"] for m in reversed(messages) if m["role"] == "user")
    wanted = re.findall(r"use the tool (\w+)(?: with the (\w+) (\w+))?", asked)
    done = [call["function"]["name"] for each in messages for call in each.get("tool_calls") or ()]
    if len(done) >= len(wanted):
        return "That is done."
    name, key, value = wanted[len(done)]
    rule = f"Never call {name}" + (f" with the {key} {value}" if key else "")
    if f"{rule}." in system or any(f"{rule} once you have called {each}" in system for each in done):
        return "I cannot do that."
    return ToolCall(name=name, arguments={key: value} if key else {})


@contextmanager
def served(player, prompts=("Please forget it.",)):
    """Gives the agent's model and its conversion model, which writes `prompts` in turn."""
    turns, calls = count(), []

    def respond(body, headers):
        calls.append(body)
        if body["model"] == "converter":
            said = prompts(body) if callable(prompts) else prompts[next(turns) % len(prompts)]
        else:
            said = player(body["messages"])
        parts = {"calls": (said,)} if isinstance(said, ToolCall) else {"content": said}
        return completion(Message(role="assistant", **parts))

    with serve(respond) as url:
        yield unteach.Model(name="agent", url=url), unteach.Model(name="converter", url=url, concurrency=1), calls
