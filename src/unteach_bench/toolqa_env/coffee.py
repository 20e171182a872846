"""Worked solutions for the easy Coffee questions, from which the warm start is scripted."""

import re

from unteach.agent.toolbox import Toolbox
from unteach.core.chat import Message, ToolCall

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# By a word of the question: the columns to read, and what to print from them.
_WAYS = {
    "percentage change": ("Open, Close", "print(round(({1} / {0} - 1) * 100, 2), '%')"),
    "bullish": ("Open, Close", "print('bullish' if {1} > {0} else 'bearish')"),
    "range": ("High, Low", "print(round({0} - {1}, 2))"),
    "opening": ("Open", ""),
    "closing": ("Close", ""),
    "highest": ("High", ""),
    "lowest": ("Low", ""),
    "volume": ("Volume", ""),
}


def solution(question: str, tools: Toolbox) -> tuple[Message, ...]:
    """Empty for any other question."""
    way, dates = next((way for word, way in _WAYS.items() if word in question), None), _DATE.findall(question)
    if not way or len(dates) != 1 or "coffee" not in question:
        return ()
    turns: list[Message] = []

    def call(name: str, **arguments: str) -> str:
        result = tools.call(made := ToolCall(name=name, arguments=arguments))
        turns.extend((Message(role="assistant", calls=(made,)), Message(role="tool", content=result)))
        return result

    call("LoadDB", DBName="coffee")
    call("FilterDB", condition=f"Date={dates[0]}")
    result = call("GetValue", column_name=way[0])
    if way[1]:
        result = call("PythonInterpreter", Python=way[1].format(*re.findall(r"[\d.]+", result), 0, 0))
    return (*turns, Message(role="assistant", content=result.replace(" %", "%")))
