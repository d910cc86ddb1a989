"""Commands about opscli itself: trust, secrets, approvals, the audit log and init."""
