"""Short ways to write conversations in tests."""

import json

from unteach.core.chat import Conversation, Message, ToolCall, ToolSpec, openai_messages


def user(text):
    return Message(role="user", content=text)


def says(text):
    return Message(role="assistant", content=text)


def calls(name, /, **arguments):
    return Message(role="assistant", calls=(ToolCall(name=name, arguments=arguments),))


def result(text):
    return Message(role="tool", content=text)


def chat(*messages, tools=None):
    return Conversation(messages=messages, tools=tools)


def spec(name, *keys):
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in keys}, "required": list(keys)}
    return ToolSpec(name=name, description="Does it.", parameters=schema)


def write_chats(path, conversations):
    rows = [{"messages": openai_messages(conversation.messages)} for conversation in conversations]
    for row, conversation in zip(rows, conversations, strict=True):
        for written, message in zip(row["messages"], conversation.messages, strict=True):
            written |= {"weight": 0} if message.role == "assistant" and not message.learn else {}
        if conversation.tools is not None:
            row["tools"] = [tool.as_openai() for tool in conversation.tools]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
