"""Work that goes on beside a block of code."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def repeating(action: Callable[[], T], every_seconds: float) -> Iterator[list[T]]:
    """Repeats an action while the block runs and collects its results. Its exception is raised after the block."""
    results: list[T] = []
    finished = Event()

    def repeat() -> None:
        while True:
            due = time.monotonic() + every_seconds
            results.append(action())
            if finished.wait(due - time.monotonic()):
                return

    with ThreadPoolExecutor(1) as pool:
        repeater = pool.submit(repeat)
        try:
            yield results
        finally:
            finished.set()
        repeater.result()


def at_once(copies: int, action: Callable[[], T]) -> list[T]:
    with ThreadPoolExecutor(copies) as pool:
        return list(pool.map(lambda _: action(), range(copies)))
