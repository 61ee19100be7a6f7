"""Glaive's raw data: one text holds all the turns, and another the policy followed by the schemas."""

import re

from hlt.chat.normalise import decode_each
from hlt.logs.layouts import Json, Log

_SPEAKERS = {"USER": "human", "ASSISTANT": "gpt", "FUNCTION RESPONSE": "observation"}
_TURN = re.compile(rf"(?:^|(?<=<\|endoftext\|>) *)({'|'.join(_SPEAKERS)}):", re.M)
_QUOTED = re.compile(r"""\s*(\{.*?"arguments"\s*:\s*)'(.*)'\s*\}\s*""", re.S)


def read_record(record: Json, log: Log) -> list[Json] | None:
    if not isinstance(record.get("chat"), str):
        return None
    policy, brace, schemas = str(record.get("system") or "").removeprefix("SYSTEM:").partition("{")
    before, *pieces = _TURN.split(record["chat"])
    if before.strip() or not pieces:
        raise ValueError("its 'chat' does not begin with 'USER:'")
    turns = []
    for speaker, text in zip(pieces[::2], pieces[1::2], strict=True):
        text = text.strip().removesuffix("<|endoftext|>").strip()
        words, calls, call = text.partition("<functioncall>") if speaker == "ASSISTANT" else (text, "", "")
        if words or not calls:
            turns.append({"from": _SPEAKERS[speaker], "value": words.strip()})
        if calls:
            turns.append({"from": "function_call", "value": _unquote(call)})
    tools = decode_each(brace + schemas, "a schema in its 'system'")
    return [{"messages": turns, "system": policy.strip(" \n-"), "tools": tools}]


def _unquote(call: str) -> str:
    """Glaive puts the arguments in single quotes, which is not JSON."""
    quoted = _QUOTED.fullmatch(call)
    return quoted[1] + quoted[2].replace("\\'", "'") + "}" if quoted else call
