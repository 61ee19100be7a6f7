"""ShareGPT's `from` and `value`, and the roles that LLaMA-Factory and ms-swift give to calls and results."""

from hlt.chat.normalise import decode
from hlt.logs.layouts import Json, needed

_CALLERS = ("function_call", "tool_call", "function-call")
_RESULTS = ("observation", "function_response", "tool_response", "function-response", "tool")


def read_turn(turn: Json) -> Json | None:
    if turn.get("from") and not turn.get("role"):
        turn = turn | {"role": str(turn["from"]).strip().lower(), "content": needed(turn, "value")}
    elif turn.get("role") == "tool" or turn.get("role") not in _CALLERS + _RESULTS:
        return None
    if turn["role"] in _CALLERS:
        calls = decode(needed(turn, "content"), "the call")
        listed = calls if isinstance(calls, list) else [calls]
        return {"role": "assistant", "tool_calls": listed, "continues": True}
    return turn | {"role": "tool", "may_list_results": True} if turn["role"] in _RESULTS else turn
