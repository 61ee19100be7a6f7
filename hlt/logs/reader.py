"""Joins the parts: every record of every file becomes a conversation, or is reported and counted."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator

from etils import epath

from hlt import console
from hlt.chat.messages import Conversation
from hlt.errors import UserError
from hlt.logs.canonical import canonical_messages
from hlt.logs.files import LOG_KINDS, locate, logs_under, some_of
from hlt.logs.layouts import Log, is_turn
from hlt.logs.merging import merge_requests
from hlt.logs.records import Place, read_records
from hlt.logs.runs import BadRecord, Entry, FailedCall, Piece, Run, read_runs
from hlt.logs.sessions import Pieces, Window, session_groups
from hlt.logs.shelf import Shelf
from hlt.logs.stand_ins import StandIns
from hlt.logs.tools import Supply, Toolset

_TOOLS_FILE = "tools.json"
_MOST_WARNINGS = 20
_MOST_CAUSES = 50
_PARTICULARS = re.compile(r"^(?:message|tool) \d+: |(?: \(|; |, found ).*", re.S)


def read_conversations(
    source: str, tools: str = "", strict: bool = False, problems: Counter[str] | None = None
) -> Iterator[Conversation]:
    """Yields the conversations of a file, a folder or `hf://datasets/OWNER/NAME/FILE`, with no secret in them.

    `tools` names a file of schemas, for records that hold none. A bad record is reported on stderr and
    counted by cause in `problems`; with `strict` it raises `UserError`.
    """
    paths, tools_path = _find(source, tools)
    supply, stand_ins = Supply(tools_path), StandIns()
    faults = _Faults(strict, Counter() if problems is None else problems)
    with tempfile.TemporaryFile() as file:
        shelf = Shelf(file)
        keys = merge_requests(_readable(paths, shelf, faults), shelf)
        if not keys:
            why = (
                f"The first bad record is {faults.first}"
                if faults.first
                else "It is empty, or has no model's request"
            )
            raise UserError(
                f"{source} holds no conversation that can be read. {why}. docs/logs.md lists the layouts."
            )
        windows = []
        for run in (shelf[key] for key in keys):
            windows.append(Window.of(run))
            if run.fault:
                faults.report(run.place, run.fault, kept=True)
            if run.tools is None:
                supply.learn(run.domain, run.calls)
            stand_ins.learn(run.place, run.messages)
        groups = session_groups(windows)
        for at, run in enumerate(shelf[key] for key in keys):
            offered = run.tools or supply.tools_for(run.domain, run.calls, run.place)
            yield _conversation(run, offered, groups.get(at, ""), stand_ins)
    faults.sum_up(len(keys))


def _conversation(run: Run, offered: Toolset, session: str, stand_ins: StandIns) -> Conversation:
    tools = stand_ins.in_tools(offered.tools)
    stand_ins.put_in(run.place, run.messages)
    task = f"{run.domain}/{run.task}" if run.domain and run.task else run.task
    return Conversation(
        id=str(run.place),
        group=task or session,
        messages=canonical_messages(run.messages, tools),
        tools=tools,
        success=run.success,
        file=run.place.file,
        line=run.place.number,
        positions=tuple(turn.position for turn in run.turns),
        failed=frozenset(index for index, turn in enumerate(run.turns) if turn.failed),
        read_only=offered.read_only,
    )


def _find(source: str, tools: str) -> tuple[list[epath.Path], epath.Path | None]:
    """The logs and the file of schemas, which in a folder may lie among them."""
    path, given = locate(source, "data.source"), locate(tools, "data.tools") if tools else None
    if not path.is_dir():
        return [path], given
    logs, others = logs_under(path)
    if others:
        console.warn(
            f"Not reading {some_of(others)}. In a folder, only visible {LOG_KINDS} files are read, "
            "and none that hlt wrote."
        )
    given = given or next((file for file in logs if file == path / _TOOLS_FILE), None)
    return [file for file in logs if not given or file.resolve() != given.resolve()], given


def _readable(paths: list[epath.Path], shelf: Shelf, faults: "_Faults") -> Iterator[Run | FailedCall]:
    pieces, fruitful = Pieces(shelf), set()

    def entries() -> Iterator[Entry]:
        for path in paths:
            yield from _entries(path, shelf)
        for record, place in pieces.joined():
            yield from read_runs(record, place, Log(epath.Path(place.file), shelf))

    for entry in entries():
        if isinstance(entry, Run | Piece):
            fruitful.add(entry.place.file)
        if isinstance(entry, BadRecord):
            faults.report(entry.place, entry.cause)
        elif isinstance(entry, Piece):
            pieces.add(entry)
        else:
            yield entry
    if fruitful and (fruitless := [path for path in paths if str(path) not in fruitful]):
        console.warn(f"Found no conversation in {some_of(fruitless)}.")


def _entries(path: epath.Path, shelf: Shelf) -> Iterable[Entry]:
    name, stretch = str(path), 0
    for number, record in enumerate(read_records(path), 1):
        place = Place(name, number, record.where)
        if is_turn(record.value):
            # Turns that name no session make one conversation for as long as they follow one another.
            yield Piece.of_turn(record.value, place, f"{name}/{stretch}")
            continue
        stretch = number
        if record.fault:
            yield BadRecord(place, record.fault)
        else:
            yield from read_runs(record.value, place, Log(path, shelf, record.around))


class _Faults:
    """Counts what could not be read, and says so without flooding the terminal."""

    def __init__(self, strict: bool, problems: Counter[str]) -> None:
        self._strict, self._problems = strict, problems
        self._skipped = self._cut = 0
        self.first = ""

    def report(self, place: Place, cause: str, kept: bool = False) -> None:
        if self._strict:
            raise UserError(
                f"{place}: {cause.partition('; ')[0]}. Mend it, or unset bench.strict to skip it."
            )
        kind = _PARTICULARS.sub("", cause)  # It goes into the report, so it must quote nothing from the log.
        self._problems[kind if kind in self._problems or len(self._problems) < _MOST_CAUSES else "other"] += 1
        self._cut += kept
        self._skipped += not kept
        self.first = self.first or f"{place}: {cause}"
        if self._skipped + self._cut <= _MOST_WARNINGS:
            console.warn(
                f"{place}: {cause}. The turns before it are kept." if kept else f"Skipped {place}: {cause}."
            )

    def sum_up(self, good: int) -> None:
        if self._skipped:
            console.warn(
                f"Skipped {self._skipped} of {self._skipped + good} records. bench.strict stops at the first."
            )
        if self._cut:
            console.warn(f"{self._cut} of {good} conversations end early, at a turn that cannot be read.")
