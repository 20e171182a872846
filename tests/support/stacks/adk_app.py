"""A Google ADK agent with a scripted model. It runs in the second environment, and prints what it reads as JSON.

python -m support.stacks.adk_app database|sqlite fill|continue
"""

import asyncio
import json
import sys
from pathlib import Path

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import DatabaseSessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai.types import Content, Part

from support.stacks.cast import REMEMBERED, SAID, reply_to

APP, SESSION = "desk", "main"  # a session's id is unique only for one user, so all of them can have this one
PROMPTS = []


class Scripted(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        PROMPTS.append([part.text for content in llm_request.contents for part in content.parts])
        yield LlmResponse(content=Content(role="model", parts=[Part(text=reply_to(PROMPTS[-1][-1]))]))


async def say(service, user, text):
    agent = LlmAgent(name=APP, model=Scripted(model="m"), output_key="last_reply")
    runner = Runner(app_name=APP, agent=agent, session_service=service, auto_create_session=True)
    message = Content(role="user", parts=[Part(text=text)])
    async for event in runner.run_async(user_id=user, session_id=SESSION, new_message=message):
        assert event.content.parts[0].text == reply_to(text)


async def fill(service):
    for user, texts in SAID.items():
        state = {"user:note": REMEMBERED[user], "app:greeting": "Welcome to the desk"}
        await service.create_session(app_name=APP, user_id=user, session_id=SESSION, state=state)
        for text in texts:
            await say(service, user, text)


async def read(service, user):
    session = await service.get_session(app_name=APP, user_id=user, session_id=SESSION)
    listed = await service.list_sessions(app_name=APP, user_id=user)
    return {"session": session and session.model_dump(mode="json"), "listed": [each.id for each in listed.sessions]}


async def main(kind, step):
    Path("state").mkdir(exist_ok=True)
    if kind == "database":
        service = DatabaseSessionService("sqlite+aiosqlite:///state/adk.db")
    else:
        service = SqliteSessionService("state/adk.db")
    if step == "fill":
        await fill(service)
    result = {"read": {user: await read(service, user) for user in SAID}}
    if step == "continue":
        for user in SAID:
            await say(service, user, "Hello again.")
        result["prompts"] = dict(zip(SAID, PROMPTS, strict=True))
        result["later"] = {user: await read(service, user) for user in SAID}
    await service.close()
    print(json.dumps(result))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
