import signal
from pathlib import Path

import pytest

# A shell's background job ignores Ctrl-C, and so would each opscli that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)
pytest.register_assert_rewrite("tests.support")
pytest_plugins = [
    f"tests.support.{module.stem}" for module in sorted(Path(__file__).parent.glob("support/*.py"))
]
