"""A tiny client and warm workers. Nothing here knows a command."""
