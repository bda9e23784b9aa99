"""A thread-safe cache of in-memory indexes, bounded in bytes, that evicts the least recently used entry."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple, TypeVar, cast
from weakref import WeakValueDictionary

from molclustdb.db.store import Store
from molclustdb.operations.clustering.memory_budget import get_total_memory

Value = TypeVar("Value")
MAX_MEMORY_FRACTION = 0.5


class _CacheEntry(NamedTuple):
    value: object
    byte_count: int


class IndexCache:
    """Holds indexes of any type within one memory limit. An entry is identified by its exact type and a key.

    Values must be immutable: a thread keeps using the value that it got, even after that value has been replaced or
    evicted. The cache does not detect stale values, so each value must record which version of its data it holds.
    Values must not refer to the `Store`, or its connections would stay open until the next garbage collection.
    """

    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[type, Hashable], _CacheEntry] = OrderedDict()  # least recently used first
        self._byte_count = 0
        self._lock = threading.RLock()
        self._load_locks: WeakValueDictionary[tuple[type, Hashable], threading.Lock] = WeakValueDictionary()

    @cached_property
    def max_bytes(self) -> int:
        """The limit on `byte_count`, which can be assigned. The default is computed lazily, as it imports psutil."""
        return int(MAX_MEMORY_FRACTION * get_total_memory())

    @property
    def byte_count(self) -> int:
        """The total size of all entries."""
        return self._byte_count

    def get_entry(self, value_type: type[Value], key: Hashable) -> Value | None:
        """Return the cached `value_type` for `key` and mark it as most recently used, or return None."""
        with self._lock:
            entry = self._entries.get((value_type, key))
            if entry is None:
                return None
            self._entries.move_to_end((value_type, key))
        return cast(Value, entry.value)

    def put_entry(self, key: Hashable, value: object, byte_count: int) -> None:
        """Replace the entry of `value`'s type for `key`. If `byte_count` exceeds `max_bytes`, only remove it."""
        with self._lock:
            self.remove_entry(type(value), key)
            if self.evict_to_fit(byte_count):
                self._entries[type(value), key] = _CacheEntry(value, byte_count)
                self._byte_count += byte_count

    def remove_entry(self, value_type: type, key: Hashable) -> None:
        """Remove the cached `value_type` for `key`, if there is one."""
        with self._lock:
            if entry := self._entries.pop((value_type, key), None):
                self._byte_count -= entry.byte_count

    def evict_to_fit(self, byte_count: int) -> bool:
        """Evict entries until `byte_count` more bytes fit. Return False, and evict nothing, if they never can.

        Call this before building an index, so that the evicted entries and the new one are not in memory together.
        """
        if byte_count > self.max_bytes:
            return False
        with self._lock:
            while self._byte_count + byte_count > self.max_bytes:
                self.remove_entry(*next(iter(self._entries)))
        return True

    @contextmanager
    def lock_loading(self, value_type: type, key: Hashable) -> Iterator[None]:
        """Let one thread at a time load the `value_type` for `key`. Lookups and other keys are not blocked."""
        with self._lock:
            load_lock = self._load_locks.setdefault((value_type, key), threading.Lock())
        with load_lock:
            yield


def get_index_cache(store: Store) -> IndexCache:
    """Return the cache that all threads of `store` share. Closing the store discards it."""
    return store.cache.get(IndexCache) or store.cache.setdefault(IndexCache, IndexCache())
