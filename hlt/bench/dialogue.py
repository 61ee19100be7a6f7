"""The dialogue state of a prompt: which tool the user is after, and which of its arguments have a value.

It is read by rules from the prompt and the tools' schemas, so it follows shared words and not meaning.
"""

import dataclasses
import re
from collections import Counter
from typing import Any

from hlt.bench import reading
from hlt.bench.reading import holds, leaves, words
from hlt.chat.messages import Call, Schema
from hlt.logs.audit import cues
from hlt.logs.audit.slots import Slot
from hlt.logs.audit.transcript import Transcript

_REACH = 8  # user turns over which a value still counts
_STEM = 4  # letters that two forms of a word share
_IDLE = re.compile(
    r"and|ask|confirm|for|from|get|have|help|keep|know|let|make|see|tell|that|the|this|try|use|with"
)
# A value of each kind that can be told in text by its form. `Slot` finds the others as its rivals.
_SPECIMENS = {"date": "2000-01-01", "time": "12:00", "email": "a@example.com"}


@dataclasses.dataclass(frozen=True)
class Known:
    value: Any  # As it was spelt there.
    turn: int


@dataclasses.dataclass(frozen=True)
class DialogueState:
    intent: str = ""  # A tool's name.
    is_pending: bool = False  # The user has asked for it since it last ran.
    known: dict[str, Known] = dataclasses.field(default_factory=dict)  # By argument.
    # The required arguments with no value. Free text is never among them, as any words might be its value.
    unknown: tuple[str, ...] = ()

    @property
    def call(self) -> Call:
        return Call(self.intent, {key: known.value for key, known in self.known.items()})


def track(prompt: Transcript) -> DialogueState:
    """The state after the last message. `prompt` must end there, or later turns would leak into it."""
    intent, is_pending = _intent(prompt)
    schema = prompt.schema(intent) or {}
    slots = [
        Slot(prompt, Call(intent, {}), key, _specimen(key, inner), inner)
        for key, inner in schema.get("properties", {}).items()
    ]
    known: dict[str, Known] = {}
    end = len(prompt.messages)
    for turn in range(min(prompt.requests_before(end, _REACH), default=end), end):
        values = {k: v for step in prompt.steps_in(turn, turn + 1) for k, v in step.call.arguments.items()}
        # A search is the user's to narrow. An action is about a record, and the agent may read it back.
        if not prompt.is_read_only(intent):
            values |= _from_results(prompt, turn)
        if prompt.role(turn) == "user" or (
            not prompt.is_read_only(intent) and prompt.role(turn - 1) == "user"
        ):
            values |= _from_words(slots, turn)
        known |= {slot.key: Known(values[slot.key], turn) for slot in slots if slot.key in values}
    has_number = re.search(r"(?<![\w-])\d", prompt.prose(max(prompt.user_turns, default=0)))  # As in "900s".
    readable = {slot.key for slot in slots if slot.value and not (slot.is_count and has_number)}
    unknown = tuple(key for key in schema.get("required", ()) if key in readable and key not in known)
    return DialogueState(intent, is_pending, known, unknown)


def _intent(prompt: Transcript) -> tuple[str, bool]:
    """The tool last called, or the one that a later request shares most words with. Rare words count most."""
    functions = [tool["function"] for tool in prompt.conversation.tools]
    stems = {f["name"]: _stems(f"{f['name']} {f.get('description', '')}") for f in functions}
    spread = Counter(stem for own in stems.values() for stem in own)
    intent, is_pending = "", False
    for turn in range(len(prompt.messages)):
        for step in prompt.steps_in(turn, turn + 1):
            intent, is_pending = step.call.name, step.failed
        if prompt.role(turn) == "user" and stems:
            question = reading.question_in(prompt.prose(turn - 1))
            said = _stems(f"{question} {prompt.prose(turn)}")
            scores = {
                name: sum((1 + (stem in _stems(name))) / spread[stem] for stem in sorted(own & said))
                for name, own in stems.items()
            }
            best = max(scores, key=lambda name: (scores[name], name == intent))
            if scores[best] >= 1:
                intent, is_pending = best, True
            elif not question:
                is_pending = False
    return intent, is_pending


def _stems(text: str) -> set[str]:
    found = (word for part in text.split(".") for word in words(part))
    return {word.removesuffix("s")[:_STEM] for word in found if len(word) > 2 and not _IDLE.fullmatch(word)}


def _specimen(key: str, schema: Schema) -> Any:
    """A value of the argument's kind, or "" for free text and for ids, which only a result can give."""
    options = schema.get("enum") or [""]
    if options[0] or reading.is_id(key, ""):
        return "" if str(options[0]).lower() in ("true", "false") else options[0]
    if schema.get("type") in ("integer", "number"):
        return 1
    return _SPECIMENS.get(schema.get("format", "")) or _SPECIMENS.get(words(key)[-1], "")


def _from_results(prompt: Transcript, turn: int) -> dict[str, Any]:
    """The fields of the looked-up record that a turn names. If it names several, those that they share."""
    prose = prompt.prose(turn)
    records = [
        record
        for step in prompt.steps_in(0, turn)[-_REACH:]
        for record in (step.result if isinstance(step.result, list) else [step.result])
        if isinstance(record, dict) and not step.failed and prompt.is_read_only(step.call.name)
    ]
    said = [
        {v for _, v in leaves(r) if isinstance(v, str) and len(v) > 2 and holds(prose, v)} for r in records
    ]
    best = [r for r, own in zip(records, said, strict=True) if own and not any(own < other for other in said)]
    return {k: v for k, v in best[0].items() if all(other.get(k) == v for other in best)} if best else {}


def _from_words(slots: list[Slot], turn: int) -> dict[str, Any]:
    """The options, dates, times, numbers and email addresses that a turn gives. Each fills one argument."""
    values: dict[str, Any] = {}
    taken: set[int] = set()
    for slot in slots:
        prose, is_user = slot.transcript.prose(turn), slot.transcript.role(turn) == "user"
        if not slot.value or not (is_user or " or " not in prose):
            continue
        same, rivals = slot.mentions(turn)
        found = [m for m in (*same, *rivals) if m.start not in taken and not cues.negates(prose, m.start)]
        if slot.is_count:
            is_only = is_user and sum(other.is_count for other in slots) == 1
            found = [m for m in found if slot.units(m) & slot.stems or (is_only and m.text != "one")]
            found = [m for m in found if "enum" not in slot.schema or any(map(m.means, slot.schema["enum"]))]
        if found:
            first = min(found, key=lambda mention: mention.start)
            taken.add(first.start)
            values[slot.key] = first.text
    return values
