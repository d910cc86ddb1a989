"""The client of a team server. It runs in the per-user helper, which keeps the connection."""
