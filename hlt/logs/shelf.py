"""Keeps values in a temporary file, so that a log need not fit in memory while its records wait for each other."""

import os
import pickle
from collections.abc import Hashable
from typing import IO, Any


class Shelf:
    """A dictionary that holds only its keys in memory. `shelve` wants a named file, which a kill leaves behind."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._offsets: dict[Hashable, int] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._offsets

    def __setitem__(self, key: Hashable, value: Any) -> None:
        self._offsets[key] = self._file.seek(0, os.SEEK_END)
        pickle.dump(value, self._file)

    def __getitem__(self, key: Hashable) -> Any:
        self._file.seek(self._offsets[key])
        return pickle.load(self._file)
