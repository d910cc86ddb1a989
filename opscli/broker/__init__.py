"""Runs calls in warm workers. It knows no command.

Every warm call imports `address`, `wire` and `client`, so those use only what the interpreter has
loaded anyway: `socket`, `signal`, `json` or `typing` would each cost more than the call itself.
"""
