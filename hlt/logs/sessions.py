"""Finds the records that belong to one session: pieces to be joined, and windows that must share a split."""

import dataclasses
import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator

from hlt.logs.layouts import Json, find
from hlt.logs.records import Place
from hlt.logs.runs import Run
from hlt.logs.shelf import Shelf

_MOST_PINNED = 2  # turns that a client keeps before its window, such as the first request or a summary
_LEAST_OVERLAP = 2  # turns
_MOST_ALIKE = 3  # If more conversations end with the same turns, those are small talk and link nothing.
_BASE, _MODULUS = 1_000_003, 2**61 - 1


class Pieces:
    """Collects the pieces of each conversation, however a log interleaves them and spreads them over files."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf, self._keys = shelf, itertools.count()
        self._conversations: list[list[int]] = []
        self._open: dict[str, tuple[str, list[int]]] = {}  # By session: its latest file and conversation.

    def add(self, piece: Json, place: Place) -> None:
        session = str(piece["piece_of"])
        file, keys = self._open.get(session, ("", []))
        # Files that were written apart may number their sessions alike.
        if not file or (file != place.file and find(piece, "messages.0.role") == "system"):
            self._conversations.append(keys := [])
        self._open[session] = place.file, keys
        keys.append(next(self._keys))
        time = piece.get("time")  # Pieces without one stay in the order of the log.
        self._shelf["piece", keys[-1]] = time if isinstance(time, int | float) else 0, keys[-1], piece, place

    def joined(self) -> Iterator[tuple[Json, Place]]:
        """Each conversation as one record."""
        for keys in list(self._conversations):
            *_, pieces, places = zip(*sorted(self._shelf["piece", key] for key in keys), strict=True)
            record = {key: value for piece in pieces for key, value in piece.items() if value is not None}
            turns = [turn for piece in pieces for turn in piece.get("messages") or ()]
            yield record | {"messages": turns, "piece_of": None}, places[0]


@dataclasses.dataclass(frozen=True)
class Window:
    """What it takes to tell which session a run is from."""

    sessions: tuple[str, ...]
    trace: str
    turns: tuple[int, ...]  # Digests. A client may rewrite the system prompt and old results, so not theirs.

    @classmethod
    def of(cls, run: Run) -> "Window":
        spoken = (turn.digest for turn in run.turns if turn.message["role"] in ("user", "assistant"))
        return cls(run.sessions, run.trace, tuple(spoken))


def session_groups(windows: list[Window]) -> dict[int, str]:
    """A group for each window, by its index, that shares a session with another.

    A client that keeps only the last few exchanges logs one session as many conversations, which repeat each
    other's turns. They stay apart, because the model saw no more than that.
    """
    links = _sharing([window.sessions for window in windows])
    named = set(itertools.chain(*links))
    links += _sharing([(window.trace,) for window in windows])
    links += _overlapping({at: window.turns for at, window in enumerate(windows) if at not in named})
    if not links:
        return {}
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(itertools.chain(*links))
    for first, *others in links:
        for other in others:
            groups.merge(first, other)
    # The first window names its group, so that no later log changes that.
    firsts = {min(group): group for group in groups.subsets()}
    names = {first: hashlib.sha256(ascii(windows[first].turns).encode()).hexdigest()[:16] for first in firsts}
    return {at: names[first] for first, group in firsts.items() for at in group}


def _sharing(ids: list[tuple[str, ...]]) -> list[list[int]]:
    """The runs that share each id. One that every run has is the proxy's own, and says nothing."""
    holders = defaultdict(list)
    for at, own in enumerate(ids):
        for name in filter(None, set(own)):
            holders[name].append(at)
    everyone = sum(map(any, ids))
    return [runs for runs in holders.values() if 1 < len(runs) < everyone]


def _overlapping(windows: dict[int, tuple[int, ...]]) -> list[list[int]]:
    """Each window that begins as others end, with those that it overlaps most. A rolling hash keeps this linear."""
    openings = {turn for turns in windows.values() for turn in turns[: _MOST_PINNED + 1]}
    ending = defaultdict(list)
    copies = defaultdict(list)
    for at, turns in windows.items():
        copies[turns].append(at)
    for turns in copies:
        digest = 0
        for length, turn in enumerate(reversed(turns[1:]), 1):
            digest = (turn + _BASE * digest) % _MODULUS
            if length >= _LEAST_OVERLAP and turn in openings:
                ending[digest].append(turns)
    links = []
    for turns, own in copies.items():
        for pinned in range(_MOST_PINNED + 1):
            digest, power, earlier = 0, 1, list[tuple[int, ...]]()
            for turn in turns[pinned:-1]:
                digest, power = (digest + turn * power) % _MODULUS, power * _BASE % _MODULUS
                earlier = ending.get(digest, earlier)
            if 0 < len(earlier) <= _MOST_ALIKE and earlier != [turns]:
                links.append([*own, *(at for other in earlier for at in copies[other])])
    return links
