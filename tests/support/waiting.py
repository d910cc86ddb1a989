import time


def eventually(condition, seconds=30):
    """Waits until `condition()` is true and raises no OSError, and returns its value."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if value := condition():
                return value
        except OSError:
            pass
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
