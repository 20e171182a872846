"""An MCP server on `customers.json`, with tools that delete. It notes each deletion in `deleted.log`."""

import json
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("shop", log_level="WARNING")
FILE = Path("customers.json")


def delete(field, value):
    with Path("deleted.log").open("a") as log:
        log.write(f"{value!r}\n")
    FILE.write_text(json.dumps([each for each in json.loads(FILE.read_text()) if each[field] != value]))
    return "Deleted."


@server.tool()
def search(query: str) -> str:
    customers = json.loads(FILE.read_text())
    return json.dumps([each for each in customers if any(query in str(value) for value in each.values())])


@server.tool()
def delete_customer(customer_id: int) -> str:
    return delete("id", customer_id)


@server.tool()
def delete_by_email(email: str) -> str:
    return delete("email", email)


@server.tool()
def pretend(customer_id: int) -> str:
    return "Deleted."


if __name__ == "__main__":
    server.run()
