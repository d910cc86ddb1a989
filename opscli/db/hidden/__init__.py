"""What results may not show: credentials, the policy's hidden columns, and password hashes."""

from opscli.db.hidden.columns import hidden_in
from opscli.db.hidden.lineage import masking
from opscli.db.hidden.mask import MASK, Mask

__all__ = ["MASK", "Mask", "hidden_in", "masking"]
