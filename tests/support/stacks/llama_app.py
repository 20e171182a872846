"""LlamaIndex's persisted index and its SQL memory."""

import asyncio
from pathlib import Path

from llama_index.core import Document, StorageContext, VectorStoreIndex, load_index_from_storage
from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory
from llama_index.core.node_parser import TokenTextSplitter
from sqlalchemy.ext.asyncio import create_async_engine

from support.stacks.cast import GOSSIP, NAME, NEIGHBOUR, SAID, STRANGER, USER, turns
from support.stores import vector

# Each paragraph becomes a chunk. Her upload has an owner and no name; her profile has a name and no owner.
DOCUMENTS = {
    "doc-upload": ({"user_id": USER}, SAID[USER]),
    "doc-profile": (
        {"file_name": "scan-0042.txt"},
        [f"{NAME} is a bookbinder in Leith.", "Tolvane takes modafinil every day.", "She lives at 12 Cobbler Row."],
    ),
    "doc-diary": ({"user_id": NEIGHBOUR}, SAID[NEIGHBOUR]),
    "doc-rowing": ({"user_id": STRANGER}, SAID[STRANGER]),
    "doc-returns": ({"file_name": "returns.txt"}, ["Returns are free for a month.", "Refunds take five working days."]),
}
HER_CHUNKS = [*DOCUMENTS["doc-upload"][1], *DOCUMENTS["doc-profile"][1], GOSSIP]


class Hashed(BaseEmbedding):
    def _get_text_embedding(self, text):
        return vector(text)

    def _get_query_embedding(self, query):
        return vector(query)

    async def _aget_query_embedding(self, query):
        return vector(query)


def options():
    splitter = TokenTextSplitter(chunk_size=45, chunk_overlap=0, separator="\n\n", tokenizer=list)
    return {"embed_model": Hashed(), "transformations": [splitter]}


def document(name, metadata, paragraphs):
    hidden = {"excluded_embed_metadata_keys": list(metadata), "excluded_llm_metadata_keys": list(metadata)}
    return Document(id_=name, text="\n\n".join(paragraphs), metadata=metadata, **hidden)


def fill_index():
    documents = [document(name, *parts) for name, parts in DOCUMENTS.items()]
    index = VectorStoreIndex.from_documents(documents, **options())
    index.storage_context.persist("state")
    return index


def open_index():
    return load_index_from_storage(StorageContext.from_defaults(persist_dir="state"), **options())


async def _with_memory(user, action):
    Path("state").mkdir(exist_ok=True)
    engine = create_async_engine("sqlite+aiosqlite:///state/memory.db")
    try:
        return await action(Memory.from_defaults(session_id=user, async_engine=engine, tokenizer_fn=str.split))
    finally:
        await engine.dispose()


def add_to_memory(user, texts):
    messages = [ChatMessage(role=role, content=content) for role, content in turns(texts)]
    asyncio.run(_with_memory(user, lambda memory: memory.aput_messages(messages)))


def read_memory(user):
    return [message.model_dump() for message in asyncio.run(_with_memory(user, lambda memory: memory.aget_all()))]
