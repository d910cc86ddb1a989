"""Running commands on hosts, locally or over SSH."""
