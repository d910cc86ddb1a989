"""Who may use a team server: sign-in, tokens, passkeys, and the approval page."""
