"""Checks, and the tracing of failures to their causes."""
