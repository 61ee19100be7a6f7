"""Joins the parts: every record of every file becomes a conversation, or is reported and counted."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator

from etils import epath

from hlt import console
from hlt.chat.messages import Conversation
from hlt.errors import UserError
from hlt.logs.canonical import canonical_messages
from hlt.logs.files import LOG_KINDS, locate, logs_under, some_of
from hlt.logs.layouts import HOLDS_TURNS, Json, Log, ask, is_turn
from hlt.logs.merging import merge_requests
from hlt.logs.records import Place, read_records
from hlt.logs.runs import FailedCall, Piece, Run, as_piece, read_runs
from hlt.logs.sessions import Pieces, Window, session_groups
from hlt.logs.shelf import Shelf
from hlt.logs.stand_ins import StandIns
from hlt.logs.tools import Supply, Toolset

_TOOLS_FILE = "tools.json"
_MOST_WARNINGS = 20
_MOST_CAUSES = 50
_PARTICULARS = re.compile(r"^(?:message|tool) \d+: |(?: \(|; |, found ).*", re.S)
_LOST_CALL = re.compile(r"\bcalls?\b|type '[\w-]*(?:[Tt]ool|[Cc]all)")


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
        windows, has_calls = [], False
        for key in keys:
            run = shelf[key]
            windows.append(Window.of(run))
            has_calls = has_calls or bool(run.calls)
            if run.fault:
                faults.report(run.place, run.fault, kept=True)
            if run.tools is None:
                supply.learn(run.domain, run.calls)
            stand_ins.learn(key, run.messages)
        if not keys or (faults.lost_call and not has_calls):
            raise UserError(f"{source} {faults.why_unread(bool(keys))}. docs/logs.md lists the layouts.")
        groups = session_groups(windows)
        for at, key in enumerate(keys):
            run = shelf[key]
            toolset = run.tools or supply.tools_for(run.domain, run.calls, run.place)
            stand_ins.put_in(key, run.messages)
            yield _conversation(run, toolset, groups.get(at, ""), stand_ins)
    faults.sum_up(len(keys))


def _conversation(run: Run, toolset: Toolset, session: str, stand_ins: StandIns) -> Conversation:
    tools = stand_ins.in_tools(toolset.tools)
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
        read_only=toolset.read_only,
        masked=frozenset(index for index, turn in enumerate(run.turns) if turn.masked),
        offered={
            index: stand_ins.in_tools(turn.offered.tools)
            for index, turn in enumerate(run.turns)
            if run.tools and turn.offered and turn.offered.tools != toolset.tools
        },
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
    for path in paths:
        for entry in _entries(path, shelf, faults):
            if not isinstance(entry, FailedCall):
                fruitful.add(entry.place.file)
            if isinstance(entry, Piece):
                pieces.add(entry)
            else:
                yield entry
    for record, place in pieces.joined():
        entries = read_runs(record, place, Log(epath.Path(place.file), shelf), faults.report)
        yield from (entry for entry in entries if not isinstance(entry, Piece))
    if fruitful and (fruitless := [path for path in paths if str(path) not in fruitful]):
        console.warn(f"Found no conversation in {some_of(fruitless)}.")


def _entries(path: epath.Path, shelf: Shelf, faults: "_Faults") -> Iterator[Run | FailedCall | Piece]:
    name, stretch, layout = str(path), 0, ""
    claimed: dict[str, tuple[Place, list[Json]]] = {}  # The lines that each layout reads as a whole.
    for number, record in enumerate(read_records(path), 1):
        place, value = Place(name, number, record.where), record.value
        if layout := ask("claim_line", value) or layout:
            is_line = is_turn(value) or (isinstance(value, dict) and not value.keys() & HOLDS_TURNS)
            claimed.setdefault(layout, (place, []))[1].append(value if is_line else {})
            if is_line:
                continue
        if is_turn(value):
            # Turns that name no session make one conversation for as long as they follow one another.
            yield as_piece(value, place, f"{name}/{stretch}")
            continue
        stretch = number
        if record.fault:
            faults.report(place, record.fault)
        else:
            yield from read_runs(value, place, Log(path, shelf, record.around), faults.report)
    for layout, (place, lines) in claimed.items():
        yield from read_runs({"lines_of": layout, "lines": lines}, place, Log(path, shelf), faults.report)


class _Faults:
    """Counts what could not be read, and says so without flooding the terminal."""

    def __init__(self, strict: bool, problems: Counter[str]) -> None:
        self._strict, self._problems = strict, problems
        self._skipped = self._cut = 0
        self._first = self.lost_call = ""

    def report(self, place: Place, cause: str, kept: bool = False) -> None:
        if self._strict:
            raise UserError(
                f"{place}: {cause.partition('; ')[0]}. Mend it, or unset bench.strict to skip it."
            )
        kind = _PARTICULARS.sub("", cause)  # It goes into the report, so it must quote nothing from the log.
        self._problems[kind if kind in self._problems or len(self._problems) < _MOST_CAUSES else "other"] += 1
        self._cut += kept
        self._skipped += not kept
        self._first = self._first or f"{place}: {cause}"
        if not self.lost_call and _LOST_CALL.search(cause):
            self.lost_call = f"{place}: {cause}"
        if self._skipped + self._cut <= _MOST_WARNINGS:
            console.warn(
                f"{place}: {cause}. The turns before it are kept." if kept else f"Skipped {place}: {cause}."
            )

    def why_unread(self, has_conversations: bool) -> str:
        if has_conversations:
            return f"shows that tools were called, but none of the calls can be read. The first is at {self.lost_call}"
        why = (
            f"The first bad record is {self._first}"
            if self._first
            else "It is empty, or has no model's request"
        )
        return f"holds no conversation that can be read. {why}"

    def sum_up(self, good: int) -> None:
        if self._skipped:
            console.warn(
                f"Skipped {self._skipped} of {self._skipped + good} records. bench.strict stops at the first."
            )
        if self._cut:
            console.warn(f"{self._cut} of {good} conversations end early, at a turn that cannot be read.")
