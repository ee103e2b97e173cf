import threading
from contextlib import contextmanager

import pytest

from pytest_publishrace import RaceFound


def found(call, *args, **kwargs):
    with pytest.raises(RaceFound) as caught:
        call(*args, **kwargs)
    assert caught.type is RaceFound, caught.value
    return caught.value


@contextmanager
def worker(take, handle, stop):
    """A thread that handles what it takes, until it takes "stop"."""

    def work():
        while (job := take()) != "stop":
            if job is not None:
                handle(job)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop()
        thread.join(5)
