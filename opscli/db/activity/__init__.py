"""`db activity`, `db top` and `db kill`: what a server is doing, and stopping it."""
