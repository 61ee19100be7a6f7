"""Merges a log that has one record for each request, in which every conversation is there at many lengths.

A request is dropped if another record begins with all its turns. That needs no ids and no order, which many logs
lack. The runs wait on a shelf until the log ends, and memory holds only their digests.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable

from hlt.logs.records import Place
from hlt.logs.runs import FailedCall, Run
from hlt.logs.shelf import Shelf
from hlt.logs.tools import Toolset


def merge_requests(entries: Iterable[Run | FailedCall], shelf: Shelf) -> list[int]:
    """Shelves the conversations, and returns their keys in the order in which they begin."""
    begins: dict[int, Place] = {}  # By key, for the conversations.
    requests: dict[tuple[int, str | int], int] = {}  # The keys, by digest and by what tells copies apart.
    offered: dict[int, tuple[Place, Toolset | None]] = {}  # By digest, for the first request that has it.
    continued: set[int] = set()
    results: dict[FailedCall, set[int]] = defaultdict(set)  # Where the result of each traced call stands.
    failures = []
    for key, entry in enumerate(entries):
        if isinstance(entry, FailedCall):
            failures.append(entry)
            continue
        digests = _digests(entry)
        shelf[key] = entry
        for digest, message in zip(digests, entry.messages, strict=True):
            if digest != digests[-1] or not entry.is_request:
                continued.add(digest)
            if entry.trace and message["role"] == "tool":
                results[FailedCall(entry.trace, message["tool_call_id"])].add(digest)
        if entry.is_request:
            # One trace may show a request twice, and a malformed turn cuts all later ones to the same length.
            requests.setdefault((digests[-1], "" if entry.fault else entry.trace or key), key)
            offered.setdefault(digests[-1], (entry.place, entry.tools))
        else:
            begins[key] = entry.place
    failed = {digest for failure in failures for digest in results[failure]}
    for key in (key for (digest, _), key in requests.items() if digest not in continued):
        run = shelf[key]
        digests = _digests(run)
        earlier = [offered[digest] for digest in digests[:-1] if digest in offered]
        begins[key] = min([run.place, *(place for place, _ in earlier)])
        turns = [
            dataclasses.replace(turn, failed=True) if digest in failed else turn
            for turn, digest in zip(run.turns, digests, strict=True)
        ]
        shelf[key] = dataclasses.replace(run, turns=turns, tools=_tools(run, [tools for _, tools in earlier]))
    return sorted(begins, key=lambda key: (begins[key], key))


def _digests(run: Run) -> list[int]:
    """For each turn, a digest of the conversation up to it. A client may change the system prompt."""
    digest, digests = hash((run.domain, run.task)), []
    for turn in run.turns:
        if turn.message["role"] != "system":
            digest = hash((digest, turn.digest))
        digests.append(digest)
    return digests


def _tools(run: Run, earlier: list[Toolset | None]) -> Toolset | None:
    """The last request's tools, and those that it calls and only earlier requests offered."""
    tools, called = run.tools, {call.name for call in run.calls}
    for other in filter(None, reversed(earlier)):
        if tools is None:
            tools = other
        elif not called <= tools.names:
            tools = tools.with_those_of(other, called)
    return tools
