"""A toolbox on an MCP server, over stdio or streamable HTTP."""

import base64
import json
import os
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import TextIO

from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.types import ContentBlock, EmbeddedResource, ResourceLink, TextContent, TextResourceContents

from unteach.agent.description import Tools
from unteach.core.chat import ToolCall, ToolSpec
from unteach.core.errors import BadInputError, error_summary
from unteach.core.limits import MAX_TOOLS, TOOL_TIMEOUT_SECONDS


@dataclass(frozen=True)
class McpTools:
    portal: BlockingPortal
    client: Client
    tools: Sequence[ToolSpec]

    def call(self, call: ToolCall) -> str:
        try:
            result = self.portal.call(self.client.call_tool, call.name, call.arguments)
        except (MCPError, RuntimeError) as error:
            return f"Error: {error_summary(error)}"
        text = "\n".join(map(_text_of, result.content))
        # A host may show a model either form, so the audit has to see both.
        if not (text and _repeats(text, result.structured_content)):
            text = f"{text}\n{json.dumps(result.structured_content, ensure_ascii=False)}".lstrip("\n")
        return f"Error: {text}" if result.is_error and not text.startswith("Error") else text


def _text_of(block: ContentBlock) -> str:
    if isinstance(block, TextContent):
        return block.text
    if isinstance(block, ResourceLink):
        return " ".join(filter(None, ("[resource_link]", block.name, block.title, block.uri, block.description)))
    if not isinstance(block, EmbeddedResource):
        return f"[{block.type}]"
    resource, text = block.resource, ""
    with suppress(ValueError):  # a file that is not text
        text = resource.text if isinstance(resource, TextResourceContents) else base64.b64decode(resource.blob).decode()
    return f"[resource] {resource.uri}\n{text}".rstrip()


def _repeats(text: str, value: object) -> bool:
    """Whether the text holds every word and number of the value."""
    if isinstance(value, dict | list):
        return all(_repeats(text, each) for each in (value.values() if isinstance(value, dict) else value))
    forms = str(value), json.dumps(value).strip('"'), json.dumps(value, ensure_ascii=False).strip('"')
    return value is None or any(form in text for form in forms)


@contextmanager
def connect(source: Tools) -> Iterator[McpTools]:
    stack = ExitStack()
    try:
        errors = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        portal = stack.enter_context(start_blocking_portal())
        try:
            client = stack.enter_context(portal.wrap_async_context_manager(_client(source, errors)))
            tools = portal.call(_list_tools, client)
        except Exception as error:  # noqa: BLE001 - each transport fails in its own way
            errors.seek(0)
            said = errors.read().strip().rpartition("\n")[2][:300]
            raise BadInputError(f"Cannot use {source.describe()}: {said or error_summary(error)}") from None
        yield McpTools(portal, client, tools)
    finally:
        # Closed without the caller's exception, which the client's task group would wrap in a group.
        stack.close()


@asynccontextmanager
async def _client(source: Tools, errors: TextIO) -> AsyncIterator[Client]:
    if source.command:
        environment = {name: os.environ[name] for name in source.pass_env if name in os.environ}
        program, *arguments = source.command
        server = StdioServerParameters(command=program, args=arguments, cwd=source.folder, env=environment)
        client = Client(stdio_client(server, errlog=errors), read_timeout_seconds=TOOL_TIMEOUT_SECONDS)
    else:
        client = Client(str(source.url), read_timeout_seconds=TOOL_TIMEOUT_SECONDS)
    async with client:
        yield client


async def _list_tools(client: Client) -> list[ToolSpec]:
    tools, cursor = [], None
    for _ in range(MAX_TOOLS):
        page = await client.list_tools(cursor=cursor)
        tools += [ToolSpec(name=t.name, description=t.description or "", parameters=t.input_schema) for t in page.tools]
        if not (cursor := page.next_cursor) or len(tools) > MAX_TOOLS:
            break
    return tools
