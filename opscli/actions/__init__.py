"""Runbook steps that a team declares."""
