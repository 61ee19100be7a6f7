"""Reads from a result whether its call did its job. Flags decide before words do."""

import re
from typing import Any

from hlt.chat.messages import Call, to_json

# A text that opens with "Error:" or "Error fetching" is one. "Error codes" and "Failed logins" are topics.
_ERROR_TEXT = re.compile(
    r"\W*(?:(?:[\w.]*(?:error|exception)|fail(?:ed|ure)|timeout)"
    r"(?= *(?:[^\w ]|\n|$)| (?:code\W+)?\d+\b(?![-:/]\d)| (?:to|in|on|at|with|from|while|when|after|occurred)\b"
    r"| (?!handl|report|logg|track|sett)\w+ing\b)"
    r"|traceback|invalid|not found|unable to|could(?: not|n.t)|cannot|(?:permission|access) denied|forbidden"
    r"|unauthori[sz]ed|timed out|an? (?:\w+ )?error"
    r"|(?:http\W*)?[45]\d\d[ :]+(?:bad|not|internal|service|too|forbidden|unauth|conflict|client|server)"
    r"|(?:fehl(?:er|geschlagen)|erreur|échec|erro(?:re)?|fout|błąd|hata)\b|ошибка|错误|錯誤|失败|エラー|失敗|오류|خطأ)"
)
_ERROR_STATE = re.compile(
    r"\b(?:error|fail(?:ed|ure)?|not.found|unavailable|unable to|try (?:again|another)|must provide)\b|^[45]\d\d$"
)
_NO_ERRORS = re.compile(
    r"\b(?:no|0|zero|none|without) (?:\w+ )?(?:err|fail|reject|den|block)\w*"
    r"|\b(?:err|fail|inval|reject|skip)[a-z ]{0,30}[:=] *(?:0|none|null)(?= *(?:[.,;\n]|$))"
)
_REFUSED = (
    r"declined?|den(?:y|ied)|reject(?:ed)?|refused|vetoed|disallowed|prohibited|aborted|interrupted|skipped"
    r"|(?:not|n.t|never) (?:been |be )?(?:approved?|allow(?:ed)?|permit(?:ted)?|granted|authori[sz]ed?|run|executed"
    r"|performed|carried out|confirm|want)|(?:needs?|requires?|awaiting|pending) (?:\w+ )?(?:approval|permission)"
    r"|(?:approval|permission|confirmation) (?:is )?(?:required|needed)|blocked|(?:stopped|cancell?ed)(?= by|:)"
    r"|(?:user|call|action|operation|command|request) (?:was |is |has been )?(?:stopped|cancell?ed|said no)"
    r"|violates|abgelehnt|verweigert|refusée?|rechaz\w+|denegad[oa]"
)
_REFUSAL = re.compile(rf"(?:\b|(?=n.t))(?:{_REFUSED})\b")
_THE_CALL = re.compile(r"\b(?:tool|call|action|command|operation|permission|aktion|appel|acción)\b")
_REFUSER = re.compile(
    r"\b(?:\w*nutzer|utilisateur|usuario|user|human|operator|reviewer|admin\w*|supervisor|owner|policy|rules?"
    r"|guard\w*|hook|sandbox|approval|request)\b"
)
_WORKED = re.compile(r"(?<!not )(?<!n.t )\bsuccess")
_ERROR_KEYS = frozenset(("error", "errors", "iserror", "exception", "errormessage", "errorcode", "fehler"))
_SUCCESS_KEYS, _EXIT_KEYS = frozenset(("ok", "success", "succeeded")), ("exitcode", "returncode")
_ABOUT_CALL = re.compile(
    r".*(?:status|code|message|details?)|reason|type|title|hint|retry.*|requestid|timestamp"
)
_REMARK = 400  # characters; a longer text is the tool's output


def has_failed(result: Any, call: Call, looks_up: bool) -> bool | None:
    """True if the call failed or was refused, False if its result says that it worked, and None if it says neither."""
    if isinstance(result, str):
        text = _NO_ERRORS.sub("fine", result[:_REMARK].lower())
        # A printed dict may hold objects, and then it cannot be decoded.
        is_error = _ERROR_TEXT.match(text) or re.match(r"\{[^{]*'(?:ok|success)': false", text)
        return _verdict(bool(is_error), [text] if len(result) < _REMARK else [], call, looks_up)
    if not isinstance(result, dict):
        return None
    fields = {re.sub(r"[\W_]", "", key.lower()): value for key, value in result.items()}
    inner = next(iter(fields.values()), None)
    if len(fields) == 1 and isinstance(inner, dict) and not fields.keys() & _ERROR_KEYS:
        return has_failed(inner, call, looks_up)  # An envelope, such as {"result": {"error": ...}}.
    flags = [bool(fields[key]) for key in fields.keys() & {*_ERROR_KEYS, *_EXIT_KEYS}]
    flags += [fields[key] is False for key in fields.keys() & _SUCCESS_KEYS]
    if looks_up and _is_record(fields, call, any(flags)):
        return False
    if any(flags) or fields.keys() & {*_SUCCESS_KEYS, *_EXIT_KEYS}:  # An empty error leaves it to the status.
        return any(flags)
    # Of an action's record only the status is about the call. In a short reply every field may be.
    keys = (key for key in fields if len(fields) <= 5 or key in ("status", "statuscode"))
    said = {key: _in_words(key, fields[key]) for key in keys}
    states = [said[key] for key in said if key.endswith(("status", "statuscode", "message", "detail"))]
    states += [said["code"]] if {"code", "message"} <= said.keys() else []
    verdict = _verdict(any(map(_ERROR_STATE.search, states)), list(said.values()), call, looks_up)
    return bool(verdict) if flags else verdict


def _verdict(is_error: bool, remarks: list[str], call: Call, looks_up: bool) -> bool | None:
    if is_error or _refuses(remarks, call, looks_up):
        return True
    return False if any(map(_WORKED.search, remarks)) else None


def _is_record(fields: dict[str, Any], call: Call, has_error: bool) -> bool:
    """Whether a lookup got the thing that it asked for, so that a bad status is that thing's own."""
    keys = (key for key in fields.keys() - _ERROR_KEYS - _SUCCESS_KEYS if not _ABOUT_CALL.fullmatch(key))
    own = [fields[key] for key in keys if fields[key] is not None]
    is_named = any(value in own for value in call.arguments.values())
    state = str(fields.get("status") or fields.get("state") or "").lower()
    if state and not re.search(r"error|not.found|^[45]\d\d$", state) and is_named:
        return True
    return is_named and len(own) > 2 if has_error else len(own) > 1


def _in_words(key: str, value: Any) -> str:
    """A field as a remark: "not approved" for `"approved": false`. Empty for data."""
    if isinstance(value, bool):
        return key if value else "" if _REFUSAL.fullmatch(key) else f"not {key}"
    text = str(value).lower().replace("_", " ") if isinstance(value, str | int) else ""
    return _NO_ERRORS.sub("", text) if len(text) < _REMARK else ""


def _refuses(remarks: list[str], call: Call, looks_up: bool) -> bool:
    """Whether a person or a rule stopped the call. A lookup may well find that something else was refused."""
    whole = " ".join(remarks)
    found = [(remark, word) for remark in remarks for word in _REFUSAL.finditer(remark)]
    if not found or re.match(rf"{re.escape(call.name[:4].lower())}\w*ed\b", whole):
        return False  # "Booked. The user declined the insurance."
    asked = re.sub("freeze|suspend|ban", "block", to_json(vars(call)).lower()).replace("deny", "denied")
    names_target = any(str(value).lower() in whole for value in call.arguments.values())
    names_cause = _THE_CALL.search(whole) or (_REFUSER.search(whole) and not (looks_up and names_target))
    for remark, word in found:
        # `reject_claim` says "rejected" when it works.
        is_own_work = word[0].split()[-1][:5] in asked and "not" not in word[0]
        is_verdict = not remark[: word.start()].strip("[(* ") and (not looks_up or word[0] == "denied")
        if (is_verdict or names_cause) and not is_own_work:
            return True
    return False
