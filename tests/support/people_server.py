"""An MCP server that shows a person in every place that carries text. It notes each call in `calls.log`.

With a port as its argument it serves HTTP; with `json` after that, without streams.
"""

import logging
import os
import sys
from pathlib import Path

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, ResourceLink, TextContent
from pydantic import BaseModel


class Person(BaseModel):
    number: int
    name: str
    address: str


PEOPLE = [
    Person(number=1, name="Bob Ray", address="2 Elm Road"),
    Person(number=2, name="Ilse Müller", address="14 Quillon Street"),
    Person(number=3, name="Carl Ott", address="9 Elm Road"),
]
NOTES = "Bob Ray likes tea.\n\nIlse Müller lives at 14 Quillon Street.\n\nCarl Ott plays chess."

server = MCPServer("people", instructions=NOTES, log_level="WARNING")


def note(text):
    with Path("calls.log").open("a") as log:
        log.write(text + "\n")


@server.tool(description=NOTES)
def search(query: str) -> list[Person]:
    note(f"search {query}")
    return [person for person in PEOPLE if query.lower() in repr(person).lower()]


@server.tool()
def get_person(number: int) -> Person:
    if not 0 < number <= len(PEOPLE):
        raise ToolError(f"Only {PEOPLE[1].name} at {PEOPLE[1].address} is near that number.")
    return PEOPLE[number - 1]


@server.tool()
def get_by_name(name: str) -> Person:
    return next(person for person in PEOPLE if person.name == name)


@server.tool()
def look_up(name: str) -> str:
    note(f"look_up {name}")
    return next((person.address for person in PEOPLE if person.name == name), "Sorry, no such customer.")


@server.tool()
def add_note(text: str) -> str:
    note(f"add_note {text}")
    return "Saved."


@server.tool()
def issue_refund(number: int) -> str:
    note("issue_refund")
    return "Refunded."


@server.tool()
async def everywhere(context: Context) -> CallToolResult:
    print(NOTES, file=sys.stderr, flush=True)
    for padding in range(30):  # the SDK's logger wraps a long line, here at each place in the name
        logging.warning("%s Ilse Müller, 14 Quillon Street", "x" * (padding + 20))
    await context.report_progress(1, 2, "Reading Ilse Müller of Quillon Street")
    await context.report_progress(2, 2, "Reading Bob Ray")
    link = ResourceLink(name="card", uri="people://ilse-muller", description="Quillon Street")
    return CallToolResult(
        content=[TextContent(text=NOTES), link],
        structured_content={"people": [person.model_dump() for person in PEOPLE], "total": 3},
        _meta={"top": PEOPLE[1].model_dump()},
    )


@server.tool()
async def wait() -> str:
    note(f"waiting {os.getpid()}")
    try:
        await anyio.sleep(60)
    finally:
        note("cancelled")
    return "Late."


@server.tool()
def crash() -> str:
    os._exit(7)


@server.resource("people://notes")
def notes() -> str:
    return NOTES


@server.resource("people://notes.bin", mime_type="application/octet-stream")
def notes_as_bytes() -> bytes:
    return NOTES.encode()


@server.resource("people://scan.pdf", mime_type="application/pdf")
def scan() -> bytes:
    return b"%PDF-1.7 and so on"


@server.resource("people://ilse-muller", description="Quillon Street")
def card() -> str:
    return "14 Quillon Street"


@server.prompt()
def briefing(topic: str) -> str:
    return NOTES


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]), json_response="json" in sys.argv)
    else:
        server.run()
