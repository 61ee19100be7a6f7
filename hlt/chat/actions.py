"""What a model did, read from the text it wrote."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Literal

from hlt.chat import formats
from hlt.chat.messages import Call, Tool
from hlt.chat.normalise import normalise_tools
from hlt.chat.syntax import Schemas

Kind = Literal["call", "text", "malformed", "truncated", "empty"]

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"

# A tag that only a call has. Beside no call that could be read, it marks a broken one or an unknown syntax.
CALL_TAG = re.compile(
    r"<[/|\uff5c]{0,2}(?:\w+:|start_)?(?:(?:tool|function)[_\u2581]?(?:calls?|use)|python_tag|action_start)[^<>\s]{0,20}>"
    r"|<(?:function|parameter)=|</invoke>",
    re.IGNORECASE,
)
# A call behind a label or a namespace, which no server would run: "TOOL_CALL: get_order(id=7)".
_LABELLED_CALL = re.compile(
    r"(?:^[ \t*\[]*(?:(?:(?:tool|function)[_ ]?)?call(?:ing)?|tool|action)[*\]]*:[ \t*`]*"
    r"|^[ \t`]*(?:functions|default_api)\.)"
    r"""[\w.-]+(?:\(\s*(?:[)"'{]|\w+ ?=)| ?\{\s*(?:[}"']|\w+:))""",
    re.IGNORECASE | re.MULTILINE,
)
_EMPTY_FENCE = re.compile(r"```\w*\s*```")


@dataclasses.dataclass(frozen=True)
class Action:
    kind: Kind
    calls: tuple[Call, ...] = ()
    text: str = ""
    reasoning: str = ""


def parse_action(text: str, truncated: bool = False, tools: Sequence[Tool] = ()) -> Action:
    """Reads raw model output, with calls in any syntax. `truncated` says that it ran into the token limit.

    A broken call is `malformed`, never a reply. Output that was cut off is `truncated` whatever it holds,
    because the rest might have changed the action. `tools` give the types of values that have no quotes.
    """
    reasoning, body = _split_reasoning(text.strip(), truncated)
    if truncated:
        return Action("truncated", text=body, reasoning=reasoning)
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in normalise_tools(tools)}
    if (parts := _split_calls(body, schemas)) is None:
        return Action("malformed", text=body, reasoning=reasoning)
    calls, reply = parts
    return Action("call" if calls else "text" if reply else "empty", tuple(calls), reply, reasoning)


def _split_reasoning(text: str, truncated: bool) -> tuple[str, str]:
    reasoning, closed, body = text.removeprefix(THINK_OPEN).partition(THINK_CLOSE)
    if text.startswith(THINK_OPEN) and not (closed or truncated) and (call := CALL_TAG.search(reasoning)):
        # SmolLM3 often goes on to a call without closing the block.
        return reasoning[: call.start()].strip(), reasoning[call.start() :]
    # Some templates open the block in the prompt. A closing tag in the middle of a call is only a string.
    if text.startswith(THINK_OPEN) or (closed and _split_calls(reasoning, {})):
        return reasoning.strip(), body.strip()
    return "", text


def _split_calls(body: str, schemas: Schemas) -> tuple[list[Call], str] | None:
    """The calls, and the text around them. None if a call is broken."""
    calls, reply, at = [], "", 0
    try:
        for block in formats.find_calls(body, schemas):
            calls += block.calls
            reply += body[at : block.start]
            at = block.stop
    except (ValueError, RecursionError):
        return None
    reply += body[at:]
    if calls:
        return calls, _EMPTY_FENCE.sub("", CALL_TAG.sub("", reply)).strip()
    return None if CALL_TAG.search(reply) or _LABELLED_CALL.search(reply) else ([], reply.strip())
