"""Merges a log that has one record for each request, in which every conversation is there at many lengths.

A request is dropped if another record begins with all its turns. That needs no ids and no order, which many logs
lack. The runs wait on a shelf until the log ends, and memory holds only their digests.
"""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable

from hlt.logs.records import Place
from hlt.logs.runs import Run
from hlt.logs.shelf import Shelf
from hlt.logs.tools import Toolset, joined

TracedCall = tuple[str, str]  # The ids of a trace and of a call in it.


def merge_requests(runs: Iterable[Run], failed_calls: set[TracedCall], shelf: Shelf) -> list[int]:
    """Shelves the conversations, and returns their keys in the order in which they begin.

    `failed_calls` is read once the runs have ended, because a tracer keeps its failures apart from them.
    """
    finished: list[int] = []
    requests: dict[tuple[int, str | int], int] = {}  # The keys, by digest and by what tells copies apart.
    continued: set[int] = set()
    transcripts: set[int] = set()  # Such a record stands for the last request, whose reply it holds too.
    notes = _Notes()
    for key, run in enumerate(runs):
        digests = _digests(run)
        shelf[key] = run
        notes.take(run, digests)
        continued.update(digest for digest in digests if digest != digests[-1] or not run.is_request)
        if not (run.has_reply or run.fault):
            transcripts.add(digests[-1])
        if run.is_request:
            # A session may show a request twice, and a malformed turn cuts all later ones to the same length.
            copy = digests[-1], "" if run.fault else _session(run) or key
            if requests.setdefault(copy, key) != key and _fullness(run) > _fullness(shelf[requests[copy]]):
                requests[copy] = key
        else:
            finished.append(key)
    notes.failed.update(*(notes.results[call] for call in failed_calls))
    begins = {}
    for key in finished + [key for (digest, _), key in requests.items() if digest not in continued]:
        run = shelf[key]
        if not (run.has_reply and _digests(run)[-1] in transcripts):
            completed, begins[key] = notes.completed(run)
            if completed != run:
                shelf[key] = completed
    return sorted(begins, key=lambda key: (begins[key], key))


class _Notes:
    """What a request may say that a longer record does not. A turn is known by its digest."""

    def __init__(self) -> None:
        self.results: dict[TracedCall, set[int]] = defaultdict(set)  # Where each traced call's result stands.
        self.failed: set[int] = set()
        self._masked: set[int] = set()
        self._places: dict[int, Place] = {}
        self._tools: dict[tuple[int, str], Toolset | None] = {}  # By a request's last turn and its session.

    def take(self, run: Run, digests: list[int]) -> None:
        for digest, turn in zip(digests, run.turns, strict=True):
            if run.trace and turn.message["role"] == "tool":
                self.results[run.trace, turn.message["tool_call_id"]].add(digest)
            if run.is_request and (turn.failed or turn.masked):
                (self.failed if turn.failed else self._masked).add(digest)
        if run.is_request:
            self._places[digests[-1]] = min(run.place, self._places.get(digests[-1], run.place))
        for session in {_session(run), ""} if run.is_request and run.tools and not run.fault else ():
            # Conversations that begin alike may have had different tools. Then neither is believed.
            if self._tools.setdefault((digests[-1], session), run.tools) != run.tools:
                self._tools[digests[-1], session] = None

    def completed(self, run: Run) -> tuple[Run, Place]:
        """The run with what its requests said, and the first place of any of them."""
        digests, turns = _digests(run), list(run.turns)
        for at, (digest, turn) in enumerate(zip(digests, run.turns, strict=True)):
            offered = turn.offered
            if turn.message["role"] == "assistant" and not offered:
                # A request ends with its reply or, where that was not logged, just before it.
                ends = itertools.product(digests[max(at - 1, 0) : at + 1][::-1], (_session(run), ""))
                offered = next(filter(None, map(self._tools.get, ends)), None)
            if offered or digest in self.failed or digest in self._masked:
                failed, masked = turn.failed or digest in self.failed, turn.masked or digest in self._masked
                turns[at] = dataclasses.replace(turn, failed=failed, masked=masked, offered=offered)
        tools = joined([run.tools, *(turn.offered for turn in reversed(turns))], run.calls)
        begins = min([run.place, *(self._places[end] for end in digests[:-1] if end in self._places)])
        return dataclasses.replace(run, turns=turns, tools=tools), begins


def _digests(run: Run) -> list[int]:
    """For each turn, a digest of the conversation up to it. A client may change the system prompt."""
    digest, digests = hash((run.domain, run.task)), []
    for turn in run.turns:
        if turn.message["role"] != "system":
            digest = hash((digest, turn.digest))
        digests.append(digest)
    return digests


def _session(run: Run) -> str:
    return next(iter(run.sessions), run.trace)


def _fullness(run: Run) -> tuple[bool, bool, bool, str]:
    """Ranks the copies of a request by their content, so that their order decides nothing."""
    content = repr((run.success, run.tools, run.messages))
    return not run.has_reply, run.success is not None, run.tools is not None, content
