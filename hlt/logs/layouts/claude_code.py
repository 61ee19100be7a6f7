"""Claude Code's sessions, and what it prints as `stream-json`. A line is one block of a turn, and names its parent.

The lines make trees. A subagent has its own, and so has what follows a compaction. Of each tree, the branch that
was written last is read, because the user took the others back.
"""

import dataclasses
import re
from typing import Any

from hlt.logs.layouts import Json, Log, find

_NOTES = re.compile(r"summary|file-history-\w+|queue-operation|(?:permission-)?mode|\w+-title|agent-\w+")
_LOCAL_COMMAND = re.compile(r"\s*<(?:command-name|local-command-\w+)>")


@dataclasses.dataclass
class _Node:
    """A user's turn, or an assistant's with its results."""

    turns: list[Json]
    parent: "_Node | None"
    root: int
    response: Any


def claim_line(line: Json) -> str | None:
    keys = line.keys()
    is_printed = keys >= {"type", "uuid", "session_id"} and keys & {"subtype", "parent_tool_use_id"}
    is_note = _NOTES.fullmatch(str(line.get("type"))) and keys & {"leafUuid", "messageId", "sessionId"}
    describes_subagent = "agentType" in keys and keys <= {"agentType", "description", "toolUseId"}
    is_own = is_printed or is_note or describes_subagent or keys >= {"type", "parentUuid"}
    return __name__ if is_own else None


def read_record(record: Json, log: Log) -> list[Json] | None:
    if record.get("lines_of") != __name__:
        return None
    nodes: dict[Any, _Node | None] = {}  # By line. One that is no turn stands for its parent.
    latest: dict[Any, _Node | None] = {}  # By agent.
    leaves: dict[int, tuple[_Node, Any]] = {}  # By root, each with its session.
    for at, line in enumerate(record["lines"]):
        session, is_side = find(line, "sessionId", "session_id"), bool(line.get("isSidechain"))
        agent = session, is_side, find(line, "agentId", "parent_tool_use_id")
        if not line.keys() & {"uuid", "message"} or (is_side, line.get("uuid") or at) in nodes:
            continue
        is_root = line.get("parentUuid", "") is None or line.get("subtype") == "compact_boundary"
        node = None if is_root else nodes.get((is_side, line.get("parentUuid")), latest.get(agent))
        if turn := _turn(line):
            node = _grown(node, turn | {"logged_at": at}, line)
            leaves[node.root] = node, session
        nodes[is_side, line.get("uuid") or at] = latest[agent] = node
    return [{"messages": _branch(leaf), "session_id": session} for leaf, session in leaves.values()]


def _turn(line: Json) -> Json | None:
    """Leaves out what neither the user nor the model said."""
    if find(line, "attachment.type") == "queued_command":  # The user typed this while the model worked.
        return {"role": "user", "content": line["attachment"].get("prompt")}
    if line.get("type") not in ("user", "assistant") or line.get("isMeta") or line.get("isApiErrorMessage"):
        return None
    content = find(line, "message.content")
    is_local = isinstance(content, str) and _LOCAL_COMMAND.match(content)
    if is_local or find(line, "message.model") == "<synthetic>":
        return None
    return {"role": line["type"], "content": list(content) if isinstance(content, list) else [content]}


def _grown(parent: _Node | None, turn: Json, line: Json) -> _Node:
    """Parallel calls and their results branch from each other, and are still one turn."""
    response = find(line, "message.id") and (line["message"]["id"], line.get("requestId"))
    if parent and response and response == parent.response:
        parent.turns[0]["content"] += turn["content"]
    elif parent and find(turn, "content.0.type") == "tool_result":
        parent.turns.append(turn)
    else:
        return _Node([turn], parent, parent.root if parent else turn["logged_at"], response)
    return parent


def _branch(node: _Node | None) -> list[Json]:
    turns: list[Json] = []
    while node:
        turns += reversed(node.turns)
        node = node.parent
    return turns[::-1]
