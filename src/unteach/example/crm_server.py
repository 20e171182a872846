"""The demo's customer records, as an MCP server. It is copied beside `crm.json` and run from there."""

import json
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("crm", log_level="WARNING")


@server.tool(description="Look a customer up.")
def find_customer(name: str) -> str:
    records: dict[str, str] = json.loads(Path(__file__).with_name("crm.json").read_text(encoding="utf-8"))
    return records.get(name.strip().casefold(), "No results found.")


if __name__ == "__main__":
    server.run()
