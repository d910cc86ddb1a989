"""Releases: planned, gated on health and safe to interrupt."""
