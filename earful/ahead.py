"""Working ahead of a consumer, but not far."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Input = TypeVar("Input")
Output = TypeVar("Output")


def map_ahead(function: Callable[[Input], Output], inputs: Iterable[Input], threads: int) -> Iterator[Output]:
    """`map` in threads. Unlike an executor's, it holds only as many results as it has threads."""
    with ThreadPoolExecutor(threads, "earful-ahead") as pool:
        ahead: deque[Future[Output]] = deque()
        for each in inputs:
            ahead.append(pool.submit(function, each))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
