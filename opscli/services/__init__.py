"""Services under systemd, supervisor or plain commands."""
