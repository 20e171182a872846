"""An MCP server that notes each call in `calls.log`. With a port as its argument it serves HTTP."""

import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("crm")


def note(name):
    with Path("calls.log").open("a") as log:
        log.write(name + "\n")


@server.tool()
def search_customers(query: str) -> str:
    """Find a customer."""
    note("search_customers")
    return f"found {query}"


@server.tool()
def delete_customer(number: int) -> str:
    """Delete a customer."""
    note("delete_customer")
    return f"deleted {number}"


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
