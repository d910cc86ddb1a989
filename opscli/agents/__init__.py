"""What agent hosts need: permission rules, the skill and MCP."""
