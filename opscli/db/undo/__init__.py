"""Saves the rows that a write changes, and puts them back."""

from opscli.db.undo.plan import plan_undo

__all__ = ["plan_undo"]
