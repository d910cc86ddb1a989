"""The layer that every command inherits: plan, gate, policy, trust, approvals, limits, audit."""
