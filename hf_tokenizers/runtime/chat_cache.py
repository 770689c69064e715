"""All that a tokenizer remembers between calls, under one limit in bytes."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

Key = TypeVar("Key")
Value = TypeVar("Value")

CACHE_BYTES = 32 << 20
ENTRY_BYTES = 300  # What an entry costs besides its text: its place in a dict, and small objects.
CHARACTER_BYTES = 2  # The template's text has private characters, so Python stores it so.


class Cache:
    """When it is full, every table is emptied. What is still in use soon comes back."""

    def __init__(self) -> None:
        self.size = 0
        self._tables: WeakValueDictionary[int, Table[Any, Any]] = WeakValueDictionary()
        # Never waited for: a thread that finds it taken keeps nothing, and a fork cannot hang.
        self._lock = threading.Lock()
        self._seen: Table[int, None] = self.make_table()

    def has_seen(self, key: Hashable) -> bool:
        """Whether this was asked before. Much comes only once, and is not worth keeping."""
        digest = hash(key)
        if digest in self._seen:
            return True
        self.add(self._seen, {digest: None}, ENTRY_BYTES // 2)
        return False

    def make_table(self) -> Table[Any, Any]:
        table: Table[Any, Any] = Table(self)
        self._tables[id(table)] = table
        return table

    def add(self, table: dict[Key, Value], entries: dict[Key, Value], size: int) -> bool:
        """Add entries that take `size` bytes to a table. False if that is too much to keep."""
        if size > CACHE_BYTES // 4:
            return False
        if not self._lock.acquire(False):  # Not blocking. As a keyword, that doubles the cost.
            return True
        try:
            if self.size + size > CACHE_BYTES:
                for reference in self._tables.valuerefs():
                    if full := reference():
                        full.clear()
                self.size = 0
            table.update(entries)
            self.size += size
        finally:
            self._lock.release()
        return True


class Table(dict[Key, Value]):
    """One kind of thing in a cache. Read it as a dict. An entry can vanish at any time."""

    def __init__(self, cache: Cache) -> None:
        self.cache = cache

    def keep(self, key: Key, value: Value, characters: int, entries: int = 1) -> bool:
        """Remember a value that holds about so many characters and small objects."""
        size = CHARACTER_BYTES * characters + ENTRY_BYTES * entries
        return self.cache.add(self, {key: value}, size)
