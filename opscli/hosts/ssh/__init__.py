"""SSH: OpenSSH resolves the configuration, and paramiko carries the connection."""
