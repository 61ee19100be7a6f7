"""The rollouts of OpenAI's Codex. The turns are Responses items, and events only repeat them or say how a call went."""

import re

from hlt.logs.layouts import Json, Log, find
from hlt.logs.marks import has_failed

_INSTRUCTIONS = re.compile(r"\s*(?:<user_instructions>|# AGENTS\.md instructions)")
_NOTICE = re.compile(r"\s*<(environment_context|turn_aborted|subagent_notification)>.*</\1>\s*", re.S)
_EXIT_CODE = re.compile(
    r'^(?:Exit code:|Process exited with code) -?[1-9]|"metadata": ?\{"exit_code": ?-?[1-9]', re.M
)


def claim_line(line: Json) -> str | None:
    is_wrapped = line.get("type") in ("session_meta", "response_item", "turn_context") and "payload" in line
    return __name__ if is_wrapped or line.keys() - {"git"} == {"id", "timestamp", "instructions"} else None


def read_record(record: Json, log: Log) -> list[Json] | None:
    if record.get("lines_of") != __name__:
        return None
    windows: list[Json] = [{"messages": []}]  # What the model saw between one compaction and the next.
    failures = []
    for at, line in enumerate(record["lines"]):
        # The first versions wrote each item bare.
        kind, item, turns = line.get("type"), line.get("payload", line), windows[-1]["messages"]
        if kind == "session_meta" or (not kind and "instructions" in line):
            policy = find(item, "base_instructions.text", "base_instructions")
            windows.append({"messages": [], "system": policy, "session_id": item.get("id")})
        elif kind == "compacted":
            kept = item.get("replacement_history") or [{"role": "user", "content": item.get("message")}]
            windows.append(windows[-1] | {"messages": [turn for one in kept for turn in _turns(one, at)]})
        elif kind == "response_item" or (kind and item is line):
            turns += _turns(item, at)
        elif find(item, "type") == "thread_rolled_back":
            for _ in range(min(item["num_turns"], len(turns))):
                while turns and turns.pop().get("role") != "user":
                    pass
        elif has_failed(item) or find(item, "exit_code", "result.Err", "result.Ok.isError"):
            session = windows[-1].get("session_id")
            failures.append({"trace_id": session, "failed_call_id": item.get("call_id")})
    return [one for one in windows + failures if one.get("messages") or one.get("failed_call_id")]


def _turns(item: Json, at: int) -> list[Json]:
    """Codex sends the project's instructions and its own notices as if the user had."""
    turn = item | {"logged_at": at}
    if item.get("role") != "user" or not isinstance(item.get("content"), list):
        header = str(item.get("output")).partition("\nOutput:")[0]
        return [turn | {"is_error": bool(_EXIT_CODE.search(header))}]
    parts = [part for part in item["content"] if not _NOTICE.fullmatch(part.get("text", ""))]
    role = "system" if _INSTRUCTIONS.match(find(parts, "0.text") or "") else "user"
    return [turn | {"role": role, "content": parts}] if parts else []
