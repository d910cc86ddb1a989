"""The team server: HTTP in front of the broker's supervisor and workers. It runs no command."""
