"""structlog, loaded without the parts that opscli never uses."""

import sys

# For its own colourful tracebacks structlog loads rich if it can, which is half of its import time.
_hide_rich = "rich" not in sys.modules
if _hide_rich:
    sys.modules["rich"] = None  # type: ignore[assignment]
try:
    import structlog as structlog
finally:
    if _hide_rich:
        del sys.modules["rich"]
