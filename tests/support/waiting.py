import select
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


def readable(*sources, seconds=None):
    """Unlike select(), it takes the high descriptors of a long test run."""
    by_number = {each if isinstance(each, int) else each.fileno(): each for each in sources}
    poller = select.poll()
    for number in by_number:
        poller.register(number, select.POLLIN)
    return [by_number[number] for number, _ in poller.poll(seconds and seconds * 1000)]
