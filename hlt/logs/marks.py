"""What a log itself says of a run, a turn or a result, in the common spellings."""

import re
from typing import Any

from hlt.logs.layouts import Json, fields_of

_VERDICT_KEY = re.compile(
    r"(?:is|task|final|total)?_?(?:success(?:ful)?|succeeded|passed|(?:re)?solved|correct|reward|outcome)",
    re.I,
)
_NOTES = re.compile("meta(?:data)?|requestMetadata|(?:reward_)?info|extra|eval(?:uation)?|metrics|scores")
_GOOD = ("true", "success", "succeeded", "pass", "passed", "resolved")
_BAD = ("false", "error", "failure", "failed", "fail", "unresolved")
_WEIGHT_KEY = re.compile(r"weight|(?:step_)?loss(?:_?(?:weight|scale|mask))?|train(?:ing|able)?", re.I)


def success_of(record: Json) -> bool | None:
    """A run with several verdicts has succeeded if all say so."""
    fields = fields_of(record, filter(_NOTES.fullmatch, record))
    verdicts = {_verdict(value) for key, value in fields if _VERDICT_KEY.fullmatch(key)}
    return False if False in verdicts else True in verdicts or None


def about_run(turn: Json) -> Json:
    """What a turn on a line of its own says of its whole run. A result's verdict is only its call's."""
    is_spoken = turn.get("role") in ("system", "user", "assistant")
    return {"task_id": turn.get("task_id"), "success": success_of(turn) if is_spoken else None}


def is_masked(turn: Json) -> bool:
    """`mask` is not read, because some data sets set it on the turns to learn and others on the rest."""
    weights = (value for key, value in turn.items() if _WEIGHT_KEY.fullmatch(key))
    return turn.get("masked") is True or any(value in (0, "0", "0.0", "false") for value in weights)


def has_failed(result: Json) -> bool:
    is_flagged = any(map(result.get, ("error", "is_error", "isError"))) or result.get("success") is False
    return is_flagged or str(result.get("status")).lower() in (*_BAD, "denied", "declined", "rejected")


def _verdict(value: Any) -> bool | None:
    """A reward between 0 and 1, or above 1, is on a scale that the log does not give."""
    if isinstance(value, int | float):
        return False if value <= 0 else abs(value - 1) < 1e-6 or None
    word = value.lower() if isinstance(value, str) else ""
    return False if word in _BAD else word in _GOOD or None
