"""Merges a log that has one record for each request, in which every conversation is there at many lengths.

A request is dropped if another record begins with all its turns. That needs no ids and no order, which many logs
lack. The runs wait in a database on disk until the log ends, so memory does not grow with it.
"""

import dataclasses
import hashlib
import itertools
import json
import pickle
import sqlite3
from collections.abc import Iterable, Iterator

from hlt.chat.messages import calls_of
from hlt.logs.runs import FailedCall, Run
from hlt.logs.tools import Toolset

_TABLES = """
    CREATE TABLE runs (digest, copy UNIQUE, is_request, first, digests, tools, run);
    CREATE INDEX by_digest ON runs (digest);
    CREATE TABLE continued (digest PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE results (digest, trace, call, PRIMARY KEY (digest, trace)) WITHOUT ROWID;
    CREATE TABLE failures (trace, call, PRIMARY KEY (trace, call)) WITHOUT ROWID;
"""
_LONGEST = "NOT (is_request AND digest IN continued)"


def merge_requests(entries: Iterable[Run | FailedCall], scratch: sqlite3.Connection) -> Iterator[Run]:
    """The conversations, in the order in which they begin. A log of whole ones passes straight through."""
    entries = iter(entries)
    for entry in entries:
        if isinstance(entry, Run) and not entry.is_request:
            yield entry
            continue
        scratch.executescript(_TABLES)
        for waiting in itertools.chain([entry], entries):
            _store(waiting, scratch)
        for number, digests in scratch.execute(
            f"SELECT rowid, digests FROM runs WHERE is_request AND {_LONGEST}"
        ):
            first = min([number, *(earlier for earlier, _ in _requests_within(digests, scratch))])
            scratch.execute("UPDATE runs SET first = ? WHERE rowid = ?", (first, number))
        order = f"SELECT rowid FROM runs WHERE {_LONGEST} ORDER BY coalesce(first, rowid), rowid"
        for row in scratch.execute(order):
            digests, run = scratch.execute("SELECT digests, run FROM runs WHERE rowid = ?", row).fetchone()
            yield _completed(pickle.loads(run), digests, scratch)


def _digests(run: Run) -> list[str]:
    """For each turn, a digest of the conversation up to it.

    It leaves out what a client may change between two requests: the system prompt, the tools, call ids,
    spacing, and the words and thoughts beside a call.
    """
    digest, digests = hashlib.blake2b(ascii((run.domain, run.task)).encode(), digest_size=12), []
    for message in run.messages:
        if message["role"] != "system":
            calls = [json.dumps(vars(call), sort_keys=True) for call in calls_of(message)]
            digest.update(ascii((message["role"], calls or "".join(message["content"].split()))).encode())
        digests.append(digest.hexdigest())
    return digests


def _store(entry: Run | FailedCall, scratch: sqlite3.Connection) -> None:
    if isinstance(entry, FailedCall):
        scratch.execute("INSERT OR IGNORE INTO failures VALUES (?, ?)", (ascii(entry.trace), ascii(entry.id)))
        return
    digests, trace = _digests(entry), ascii(entry.trace)
    whole = digests[-1]
    # One trace may show a request twice, and a malformed turn cuts all later requests to the same length.
    copy = None if not entry.is_request else whole if entry.fault else whole + trace if entry.trace else None
    row = (whole, copy, entry.is_request, json.dumps(digests), pickle.dumps(entry.tools), pickle.dumps(entry))
    scratch.execute("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, NULL, ?, ?, ?)", row)
    scratch.executemany("INSERT OR IGNORE INTO continued VALUES (?)", [(d,) for d in digests if d != whole])
    for digest, message in zip(digests, entry.messages, strict=True) if entry.trace else ():
        if message["role"] == "tool":
            result = (digest, trace, ascii(message["tool_call_id"]))
            scratch.execute("INSERT OR IGNORE INTO results VALUES (?, ?, ?)", result)


def _requests_within(digests: str, scratch: sqlite3.Connection) -> list[tuple[int, bytes]]:
    """For each length at which the conversation was a request, the first such record's number and its tools."""
    query = "SELECT rowid, tools FROM runs WHERE digest = ? AND is_request ORDER BY rowid LIMIT 1"
    return [row for digest in json.loads(digests)[:-1] for row in scratch.execute(query, [digest])]


def _completed(run: Run, digests: str, scratch: sqlite3.Connection) -> Run:
    """Adds what only other records say: that a call failed, or the tools that the last request no longer had."""
    if not run.is_request:
        return run
    query = "SELECT 1 FROM results JOIN failures USING (trace, call) WHERE digest = ?"
    turns = [
        dataclasses.replace(turn, failed=True)
        if turn.message["role"] == "tool" and scratch.execute(query, [digest]).fetchone()
        else turn
        for turn, digest in zip(run.turns, json.loads(digests), strict=True)
    ]
    tools, called = run.tools, {call.name for call in run.calls}
    for _, stored in reversed(_requests_within(digests, scratch)):
        if tools is not None and called <= tools.names:
            break
        earlier: Toolset | None = pickle.loads(stored)
        tools = earlier if tools is None else tools.with_those_of(earlier, called) if earlier else tools
    return dataclasses.replace(run, turns=turns, tools=tools)
