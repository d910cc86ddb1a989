"""SSH: OpenSSH resolves the configuration, and paramiko carries the connection."""

import sys
from importlib import import_module

# paramiko's own config parser, which is not used, optionally imports invoke: 40% of its start-up.
if "invoke" not in sys.modules:
    sys.modules["invoke"] = None  # type: ignore[assignment]
    try:
        import_module("paramiko")
    finally:
        del sys.modules["invoke"]
