"""Joins the parts: every record of every file becomes a conversation, or is reported and counted."""

import contextlib
import functools
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from etils import epath

from hlt import console
from hlt.chat.messages import Conversation, Tool
from hlt.errors import UserError
from hlt.logs.canonical import canonical_messages
from hlt.logs.files import LOG_KINDS, locate, logs_under, some_of
from hlt.logs.layouts import Log
from hlt.logs.merging import merge_requests
from hlt.logs.records import Place, read_records
from hlt.logs.runs import BadRecord, FailedCall, Run, read_runs
from hlt.logs.tools import MOST_INFERRED, Inference, Toolset, looks_like_tools, read_tools_file

_MOST_WARNINGS = 20
_MOST_CAUSES = 50
_PARTICULARS = re.compile(r"^(?:message|tool) \d+: |(?: \(|; ).*", re.S)


def read_conversations(
    source: str, tools: str = "", strict: bool = False, problems: Counter[str] | None = None
) -> Iterator[Conversation]:
    """Streams the conversations of a file, a folder or `hf://datasets/OWNER/NAME/FILE`.

    `tools` names a file of schemas, for records that hold none. A bad record is reported on stderr and
    counted by cause in `problems`; with `strict` it raises `UserError`.
    """
    paths, tools_path = _find(source, tools)
    supply = _Supply(paths, tools_path)
    faults = _Faults(strict, Counter() if problems is None else problems)
    good = 0
    with _scratch() as scratch:
        for run in merge_requests(_readable(paths, scratch, faults), scratch):
            if run.fault:
                faults.report(run.place, run.fault, kept=True)
            good += 1
            yield _conversation(run, run.tools or supply.tools_for(run))
    if not good:
        why = (
            f"The first bad record is {faults.first}."
            if faults.first
            else "It is empty, or has no model's request."
        )
        raise UserError(
            f"{source} holds no conversation that can be read. {why} docs/logs.md lists the layouts."
        )
    faults.sum_up(good)


def _conversation(run: Run, offered: Toolset) -> Conversation:
    return Conversation(
        id=str(run.place),
        group=f"{run.domain}/{run.task}" if run.domain and run.task else run.task,
        messages=canonical_messages(run.messages, offered.tools),
        tools=offered.tools,
        success=run.success,
        file=run.place.file,
        line=run.place.number,
        positions=tuple(turn.position for turn in run.turns),
        failed=frozenset(index for index, turn in enumerate(run.turns) if turn.failed),
        read_only=offered.read_only,
    )


def _scratch() -> contextlib.closing[sqlite3.Connection]:
    """A database in a temporary file. A pipeline may read on from another thread."""
    return contextlib.closing(sqlite3.connect("", check_same_thread=False))


def _find(source: str, tools: str) -> tuple[list[epath.Path], epath.Path | None]:
    """The logs and the file of schemas, which in a folder may lie among them."""
    path, given = locate(source, "data.source"), locate(tools, "data.tools") if tools else None
    if not path.is_dir():
        return [path], given
    logs, others = logs_under(path)
    if others:
        console.warn(f"Not reading {some_of(others)}. In a folder, only visible {LOG_KINDS} files are read.")
    is_tools = {file: _is_tools_file(file) for file in logs}
    found = [file for file in is_tools if is_tools[file]]
    used = given or (found[0] if len(found) == 1 else None)
    if unused := [file for file in found if not used or file.resolve() != used.resolve()]:
        console.warn(f"Not using the tool schemas of {some_of(unused)}. data.tools names the file to use.")
    return [file for file in is_tools if not is_tools[file]], used


def _is_tools_file(path: epath.Path) -> bool:
    first = next(read_records(path), None)
    if first is None or not looks_like_tools(first.value):
        return False
    with _scratch() as scratch:  # A logged request may have a name and parameters too.
        return isinstance(next(read_runs(first.value, Place("", 1, ""), Log(path, scratch)), None), BadRecord)


def _entries(log: Log) -> Iterator[Run | FailedCall | BadRecord]:
    name = str(log.path)
    for number, record in enumerate((r for r in read_records(log.path) if r.fault or not r.member), 1):
        place = Place(name, number, record.where)
        yield from [BadRecord(place, record.fault)] if record.fault else read_runs(record.value, place, log)


def _readable(
    paths: Iterable[epath.Path], scratch: sqlite3.Connection, faults: "_Faults"
) -> Iterator[Run | FailedCall]:
    for path in paths:
        has_run = False
        for entry in _entries(Log(path, scratch)):
            if isinstance(entry, BadRecord):
                faults.report(entry.place, entry.cause)
            else:
                has_run |= isinstance(entry, Run)
                yield entry
        if not has_run:
            faults.fruitless.append(path)


class _Supply:
    """Tools for the records that hold none."""

    def __init__(self, paths: list[epath.Path], tools_path: epath.Path | None) -> None:
        self._paths, self._tools_path = paths, tools_path
        self._given = read_tools_file(tools_path) if tools_path else None
        self._announced = self._warned = False

    def tools_for(self, run: Run) -> Toolset:
        if not self._given:
            if run.domain in self._inferred:
                return Toolset(self._inferred[run.domain])
            own = Inference()
            own.add(run.calls)
            return Toolset(own.tools())
        if not self._announced:
            self._announced = True
            console.log(f"Using the {len(self._given.tools)} tool schemas of {self._tools_path}.")
        if not self._warned and (lacking := {call.name for call in run.calls} - self._given.names):
            self._warned = True
            console.warn(f"{run.place} calls {min(lacking)!r:.60}, which {self._tools_path} lacks.")
        return self._given

    @functools.cached_property
    def _inferred(self) -> dict[str, list[Tool]]:
        """By domain, from a pass over the whole log: a conversation's own calls would give its gold away."""
        pools: dict[str, Inference] = defaultdict(Inference)
        with _scratch() as scratch:
            for run in (entry for path in self._paths for entry in _entries(Log(path, scratch))):
                if not isinstance(run, Run) or (run.tools and run.tools.tools):
                    continue
                if len(pools[run.domain].builders) <= MOST_INFERRED:
                    pools[run.domain].add(run.calls)
        pooled = {key: pool.tools() for key, pool in pools.items() if len(pool.builders) <= MOST_INFERRED}
        if len(pooled) < len(pools):
            how = f"Over {MOST_INFERRED} are called, so each gets those inferred from its own calls"
        else:
            how = f"{sum(map(len, pooled.values()))} were inferred from the calls, without descriptions"
        console.warn(f"The log has records with no tool schemas. {how}. Give the real ones in data.tools.")
        return pooled


class _Faults:
    """Counts what could not be read, and says so without flooding the terminal."""

    def __init__(self, strict: bool, problems: Counter[str]) -> None:
        self._strict, self._problems = strict, problems
        self._skipped = self._cut = 0
        self.first = ""
        self.fruitless: list[epath.Path] = []  # The files that gave no conversation.

    def report(self, place: Place, cause: str, kept: bool = False) -> None:
        if self._strict:
            raise UserError(
                f"{place}: {cause.partition('; ')[0]}. Mend it, or unset bench.strict to skip it."
            )
        kind = _PARTICULARS.sub("", cause)
        self._problems[kind if kind in self._problems or len(self._problems) < _MOST_CAUSES else "other"] += 1
        self._cut += kept
        self._skipped += not kept
        self.first = self.first or f"{place}: {cause}"
        if self._skipped + self._cut <= _MOST_WARNINGS:
            console.warn(
                f"{place}: {cause}. The turns before it are kept." if kept else f"Skipped {place}: {cause}."
            )

    def sum_up(self, good: int) -> None:
        if self.fruitless:
            console.warn(f"Found no conversation in {some_of(self.fruitless)}.")
        if self._skipped:
            console.warn(
                f"Skipped {self._skipped} of {self._skipped + good} records. bench.strict stops at the first."
            )
        if self._cut:
            console.warn(f"{self._cut} of {good} conversations end early, at a turn that cannot be read.")
