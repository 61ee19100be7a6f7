"""Joins the parts: every record of every file becomes a conversation, or is reported and counted."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from etils import epath

from hlt import console
from hlt.chat.messages import Conversation
from hlt.chat.normalise import as_dict
from hlt.errors import UserError
from hlt.logs.canonical import canonical_messages
from hlt.logs.files import LOG_KINDS, locate, logs_under, some_of
from hlt.logs.layouts import HOLDS_TURNS, Json, Log, ask, defined, is_turn
from hlt.logs.marks import about_run
from hlt.logs.merging import TracedCall, merge_requests
from hlt.logs.records import Place, read_records
from hlt.logs.runs import Run, read_run, session_of, trace_of, unwrapped
from hlt.logs.sessions import Pieces, Window, session_groups
from hlt.logs.shelf import Shelf
from hlt.logs.stand_ins import StandIns
from hlt.logs.tools import Supply, Toolset
from hlt.logs.turns import FAULTS, cause_of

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
        reader = _Reader(shelf, faults)
        keys = merge_requests(reader.runs(paths), reader.failed_calls, shelf)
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


class _Reader:
    """Takes each record through the layouts. One that holds only a piece of its session waits for the log's end."""

    def __init__(self, shelf: Shelf, faults: "_Faults") -> None:
        self._shelf, self._faults, self._pieces = shelf, faults, Pieces(shelf)
        self._fruitful: set[str] = set()  # The files that hold a conversation.
        self.failed_calls: set[TracedCall] = set()

    def runs(self, paths: list[epath.Path]) -> Iterator[Run]:
        for path in paths:
            yield from self._file(path)
        for record, place in self._pieces.joined():
            yield from self._record(record, place, Log(epath.Path(place.file), self._shelf))
        if self._fruitful and (fruitless := [path for path in paths if str(path) not in self._fruitful]):
            console.warn(f"Found no conversation in {some_of(fruitless)}.")

    def _file(self, path: epath.Path) -> Iterator[Run]:
        stretch, layout = 0, ""
        claimed: dict[str, tuple[Place, list[Json]]] = {}  # The lines that each layout reads as a whole.
        for number, record in enumerate(read_records(path), 1):
            place, value = Place(str(path), number, record.where), record.value
            if layout := ask("claim_line", value) or layout:
                is_line = is_turn(value) or (isinstance(value, dict) and not value.keys() & HOLDS_TURNS)
                claimed.setdefault(layout, (place, []))[1].append(value if is_line else {})
                if is_line:
                    continue
            # Turns that name no session make one conversation for as long as they follow one another.
            stretch = stretch if is_turn(value) else number
            is_listed = isinstance(value, list) and all(map(is_turn, value))
            if is_turn(value) or (is_listed and len(set(map(session_of, value)) - {""}) > 1):
                for turn in value if is_listed else [value]:
                    session = session_of(turn) or f"{path}/{stretch}/{is_listed}"
                    self._add(about_run(turn) | {"piece_of": session, "messages": [turn]}, place)
            elif record.fault:
                self._faults.report(place, record.fault)
            else:
                yield from self._record(value, place, Log(path, self._shelf, record.around))
        for layout, (place, lines) in claimed.items():
            yield from self._record({"lines_of": layout, "lines": lines}, place, Log(path, self._shelf))

    def _record(self, value: Any, place: Place, log: Log, *used: Callable[..., Any]) -> Iterator[Run]:
        """A batch of spans holds many runs, of which a broken one costs no other. `used` layouts have had it."""
        try:
            record = unwrapped({"messages": value} if isinstance(value, list) else as_dict(value))
            if record.get("piece_of"):
                self._add(record, place)
                return
            for layout in defined("read_record"):
                if layout not in used and (plainer := layout(record, log)) is not None:
                    for inner in plainer:
                        yield from self._record(inner, place, log, layout, *used)
                    return
            if call := record.get("failed_call_id"):
                self.failed_calls.add((trace_of(record), str(call)))
            else:
                yield read_run(record, place)
                self._fruitful.add(place.file)
        except FAULTS as error:
            self._faults.report(place, cause_of(error))

    def _add(self, piece: Json, place: Place) -> None:
        self._pieces.add(piece, place)
        self._fruitful.add(place.file)


class _Faults:
    """Counts what could not be read, and says so without flooding the terminal."""

    def __init__(self, strict: bool, problems: Counter[str]) -> None:
        self._strict, self._problems = strict, problems
        self._skipped = self._cut = 0
        self._first = self.lost_call = ""

    def report(self, place: Place, cause: str, kept: bool = False) -> None:
        if self._strict:
            brief = cause.partition("; ")[0]
            raise UserError(f"{place}: {brief}. Mend it, or unset bench.strict to skip it.")
        kind = _PARTICULARS.sub("", cause)  # It goes into the report, so it must quote nothing from the log.
        self._problems[kind if kind in self._problems or len(self._problems) < _MOST_CAUSES else "other"] += 1
        self._cut += kept
        self._skipped += not kept
        self._first = self._first or f"{place}: {cause}"
        if not self.lost_call and _LOST_CALL.search(cause):
            self.lost_call = f"{place}: {cause}"
        if self._skipped + self._cut <= _MOST_WARNINGS:
            said = f"{place}: {cause}."
            console.warn(f"{said} The turns before it are kept." if kept else f"Skipped {said}")

    def why_unread(self, has_conversations: bool) -> str:
        if has_conversations:
            return f"shows that tools were called, but none of the calls can be read. The first is at {self.lost_call}"
        first = self._first and f"The first bad record is {self._first}"
        return f"holds no conversation that can be read. {first or 'It is empty, or holds no request'}"

    def sum_up(self, good: int) -> None:
        if self._skipped:
            total = self._skipped + good
            console.warn(f"Skipped {self._skipped} of {total} records. bench.strict stops at the first.")
        if self._cut:
            console.warn(f"{self._cut} of {good} conversations end early, at a turn that cannot be read.")
