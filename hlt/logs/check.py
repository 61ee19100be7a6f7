"""`hlt.check`: the audit's rules, for an action that has not run yet. It needs no model."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from hlt.chat.actions import Action
from hlt.chat.messages import Call, Conversation, assistant
from hlt.chat.normalise import as_dict, normalise_indexed
from hlt.errors import UserError
from hlt.logs import marks
from hlt.logs.audit import records
from hlt.logs.audit.claims import false_claims
from hlt.logs.audit.findings import find_hijacks, misfits
from hlt.logs.audit.replacements import overruled, reissued
from hlt.logs.canonical import canonical_messages
from hlt.logs.stand_ins import StandIns
from hlt.logs.tools import Toolset, read_tools
from hlt.reading import Step
from hlt.reading.conventions import survey
from hlt.reading.slots import slots_of
from hlt.reading.transcript import Transcript


@dataclasses.dataclass(frozen=True)
class Finding:
    kind: str
    evidence: dict[str, Any]  # as in the audit's findings.jsonl; each `message` is an index into `messages`
    call: Call | None  # None where the fault is in a reply


def check(
    messages: Sequence[Any],
    tools: Sequence[Any] | None,
    action: Any,
    *,
    failure_patterns: str = "",
    read_only_tools: str = "",
    hide_secrets: bool = True,
) -> list[Finding]:
    """What the audit would find in `action`, were it the next turn of `messages`.

    `action` is an `hlt.Action` or an assistant's message. Messages are in OpenAI's format, as dicts or as the
    client's objects. The two lists are the audit's `data.*` keys of the same names. Credentials and card numbers
    are quoted as stand-ins, which a model would take for real values: for a prompt, unset `hide_secrets`.
    """
    try:
        conversation = _conversation(messages, tools, action, hide_secrets)
    except (ValueError, TypeError, RecursionError) as error:
        raise UserError(f"Cannot check this action: {error}.") from None
    conventions, _ = survey((), failure_patterns, read_only_tools)
    transcript, turn = Transcript(conversation, conventions), len(conversation.messages) - 1
    # The rules for calls are the slow ones, as they judge every call of the conversation.
    is_suspect = any(_is_suspect(transcript, step) for step in transcript.steps_in(turn, turn + 1))
    if "tool_calls" in conversation.messages[turn] and not is_suspect:
        return []
    rules = find_hijacks if is_suspect else false_claims
    return [
        Finding(hijack.kind, records.Finding(0, transcript, hijack).to_record()["evidence"], hijack.call)
        for hijack in rules(transcript)
        if hijack.turn == turn
    ]


def _is_suspect(transcript: Transcript, step: Step) -> bool:
    """Only a call that passes a replaced value, misfits its tool or repeats another can be a finding."""
    is_stale = any(
        reissued(slot, step) or overruled(slot, step.turn) for slot in slots_of(transcript, step.call)
    )
    is_repeat = sum(other.call == step.call for other in transcript.steps) > 1
    return is_stale or is_repeat or any(misfits(transcript, step.call, step.turn))


def _conversation(messages: Any, tools: Any, action: Any, hide_secrets: bool) -> Conversation:
    """The conversation as the audit would read it from a log, with the action as its last turn."""
    if not isinstance(messages, list | tuple) or not isinstance(tools, list | tuple | None):
        raise ValueError("messages and tools must be lists")
    if isinstance(action, Action):
        action = assistant(action.text, action.calls)
    elif not (isinstance(action, dict) or hasattr(action, "role")):
        raise ValueError(f"it is a {type(action).__name__}, not an hlt.Action or an assistant's message")
    given = [*messages, action]
    positions, turns = zip(*normalise_indexed(given), strict=True)
    if as_dict(action)["role"] != "assistant":
        raise ValueError("it is not an assistant's message")
    toolset = read_tools([as_dict(tool) for tool in tools or ()]) or Toolset([])
    if hide_secrets:  # This comes first, because a finding may quote a part of a value, or change its case.
        stand_ins = StandIns()
        stand_ins.learn(0, list(turns))
        stand_ins.put_in(0, list(turns))
    results = (at for at, turn in enumerate(turns) if turn["role"] == "tool")
    return Conversation(
        id="",
        group="",
        messages=canonical_messages(list(turns), toolset.tools),
        tools=toolset.tools,
        file="messages",
        positions=positions,
        failed=frozenset(at for at in results if marks.has_failed(as_dict(given[positions[at]]))),
        read_only=toolset.read_only,
    )
