"""A bounded, ordered `map` over any executor: threads, RDKit processes or Dask."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from operator import methodcaller
from typing import TypeVar

Item = TypeVar("Item")
Future = TypeVar("Future")
Result = TypeVar("Result")


def map_in_order(
    submit: Callable[[Item], Future],
    items: Iterable[Item],
    max_pending: int,
    get_result: Callable[[Future], Result] = methodcaller("result"),
) -> Iterator[Result]:
    """Submit each of `items`, and yield the results in the order of the items.

    Unlike `Executor.map`, this reads `items` lazily, so memory use does not grow with their number.

    Args:
        submit: Starts the work for one item and returns its future.
        items: The inputs. They are read in the calling thread.
        max_pending: The maximum number of outstanding futures while the next item is read or a result is consumed.
        get_result: Waits for a future and returns its result.
    """
    pending: deque[Future] = deque()
    for item in items:
        pending.append(submit(item))
        if len(pending) > max_pending:
            yield get_result(pending.popleft())
    while pending:
        yield get_result(pending.popleft())
