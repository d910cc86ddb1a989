"""The command table, served over MCP."""
