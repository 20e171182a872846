"""An Agno agent with sessions, runs and memories, whose model is on loopback."""

from contextlib import contextmanager
from pathlib import Path

from agno.agent import Agent
from agno.db.base import SessionType
from agno.db.json import JsonDb
from agno.db.schemas import UserMemory
from agno.db.sqlite import SqliteDb
from agno.models.openai.like import OpenAILike
from sqlalchemy import create_engine

from support.chats import says
from support.scripted import completion, serve
from support.stacks.cast import GOSSIP, NEIGHBOUR, REMEMBERED, SAID, STRANGER, USER, reply_to
from support.stores import connect

SESSIONS = {
    USER: "0b6f5d52-7c1a-4e0b-9a41-3f1d2c8e7a01",
    NEIGHBOUR: "c94e21aa-5b37-4d68-8f02-6e7b1a9d4c02",
    STRANGER: "7d30c8f1-e2b9-47a5-b6c3-915f0e4a2d03",
}


class App:
    def __init__(self, db):
        self.db, self.prompts, self.agent = db, [], None

    def respond(self, body, _):
        self.prompts.append(body["messages"])
        return completion(says(reply_to(body["messages"][-1]["content"])))

    def say(self, user, text):
        return self.agent.run(text, user_id=user, session_id=SESSIONS[user]).content

    def fill(self):
        self.db.upsert_user_memory(UserMemory(memory=GOSSIP, topics=["neighbours"], user_id=NEIGHBOUR))
        for user, texts in SAID.items():
            self.db.upsert_user_memory(UserMemory(memory=REMEMBERED[user], topics=["profile"], user_id=user))
            for text in texts:
                assert self.say(user, text) == reply_to(text)

    def read(self, user):
        session = self.db.get_session(SESSIONS[user], SessionType.AGENT)
        return {
            "session": session and session.to_dict(),
            "listed": [each.session_id for each in self.db.get_sessions(SessionType.AGENT, user_id=user)],
            "runs": [run.to_dict() for run in self.db.get_runs(session_id=SESSIONS[user])],
            "memories": [memory.to_dict() for memory in self.db.get_user_memories(user_id=user)],
        }


@contextmanager
def opened(kind):
    Path("state").mkdir(exist_ok=True)
    engine = create_engine("sqlite:///state/agno.db", creator=lambda: connect("state/agno.db"))
    app = App(SqliteDb(db_engine=engine) if kind == "sqlite" else JsonDb(db_path="state"))
    try:
        with serve(app.respond) as url:
            app.agent = Agent(
                id="desk",
                model=OpenAILike(id="m", base_url=url, api_key="none"),
                db=app.db,
                add_history_to_context=True,
                num_history_runs=10,
                add_memories_to_context=True,
                telemetry=False,
            )
            yield app
    finally:
        engine.dispose()
