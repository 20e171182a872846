"""The proxy in front of an MCP server. It works on JSON-RPC messages, whatever the revision."""
