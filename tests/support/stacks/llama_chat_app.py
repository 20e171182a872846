"""LlamaIndex's chat store, with a key for each user. It runs in the second environment, and prints what it reads.

python -m support.stacks.llama_chat_app fill|continue
"""

import json
import sys

from llama_index.core.llms import ChatMessage
from llama_index.core.storage.chat_store import SimpleChatStore

from support.stacks.cast import SAID, turns

FILE = "state/chat_store.json"


def add(said):
    store = SimpleChatStore.from_persist_path(FILE)
    for user, texts in said.items():
        for role, content in turns(texts):
            store.add_message(user, ChatMessage(role=role, content=content))
    store.persist(FILE)


def read():
    store = SimpleChatStore.from_persist_path(FILE)
    return {key: [[each.role.value, each.content] for each in store.get_messages(key)] for key in store.get_keys()}


def main(step):
    if step == "fill":
        add(SAID)
    result = {"read": read()}
    if step == "continue":
        add({user: ["Hello again."] for user in SAID})
        result["later"] = read()
    print(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1])
