import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, islice

import pytest

from molclustdb.concurrency import map_in_order


def test_results_are_in_input_order_when_a_later_item_finishes_first():
    last_item_finished = threading.Event()

    def square_item(item):
        if item == 0:
            assert last_item_finished.wait(30)
        elif item == 2:
            last_item_finished.set()
        return item * item

    with ThreadPoolExecutor(2) as executor:
        assert list(map_in_order(partial(executor.submit, square_item), range(3), 2)) == [0, 1, 4]


@pytest.mark.parametrize("max_pending", [0, 1, 5])
def test_read_ahead_is_bounded_by_max_pending(max_pending):
    items = count()
    results = map_in_order(str, items, max_pending, get_result=int)
    assert list(islice(results, 3)) == [0, 1, 2]
    assert next(items) == 3 + max_pending


def test_an_exception_is_raised_after_the_earlier_results():
    with ThreadPoolExecutor(2) as executor:
        results = map_in_order(partial(executor.submit, int), ["1", "x", "3"], 4)
        assert next(results) == 1
        with pytest.raises(ValueError, match="'x'"):
            next(results)
