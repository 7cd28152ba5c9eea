"""Polling, for servers that take a moment to start or to notice a change."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def until(probe: Callable[[], T], *passing: type[Exception], seconds: float = 30) -> T:
    """The first true result of `probe`. Exceptions of the `passing` types mean "not yet"."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if last := probe():
                return last
        except passing as error:
            last = error
        assert time.monotonic() < deadline, f"still {last!r} after {seconds} s"
        time.sleep(0.05)
