"""Which tokens of a prompt are each tool's name, description and schema, the history, and the request."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hlt.chat.messages import Message, Tool
from hlt.chat.normalise import normalise_messages, normalise_tools
from hlt.chat.render import Renderer
from hlt.chat.syntax import Syntax
from hlt.chat.tokens import Encoded
from hlt.errors import UserError

TOOL_KINDS = {"names": "name", "descriptions": "description", "schemas": "parameters"}  # kind -> JSON key
TURN_KINDS = ("history", "request")
NAME_ENDS = "name_ends"  # the token that closes a tool's name
KINDS = (*TOOL_KINDS, NAME_ENDS, *TURN_KINDS)

_MARK = "\ue000"


class Span(NamedTuple):
    kind: str
    start: int  # in tokens; a token that is partly inside counts
    stop: int
    tool: str = ""


def find(
    renderer: Renderer,
    messages: Sequence[Message],
    tools: Sequence[Tool],
    keep_reasoning: bool = False,
    turns: bool = True,
) -> list[Span]:
    """The spans of a prompt. Without `turns` only the tools' are found, which saves three renderings."""
    messages, tools = normalise_messages(list(messages)), normalise_tools(list(tools))
    prompt = renderer.render(messages, tools, keep_reasoning)
    spans = list(_tool_spans(prompt, renderer.syntax, tools))
    users = [index for index, message in enumerate(messages) if message["role"] == "user"]
    if not (turns and users):
        return spans

    def place(index: int, form: str) -> int:
        """Where the prompt first changes if one message is marked. Searching for its text could find a copy."""
        marked = list(messages)
        marked[index] = messages[index] | {"content": form.format(messages[index]["content"])}
        return len(os.path.commonprefix([prompt.text, renderer.render(marked, tools, keep_reasoning).text]))  # noqa: RUF071

    first = next(index for index, message in enumerate(messages) if message["role"] != "system")
    request = _span(prompt, "request", place(users[-1], _MARK + "{}"), place(-1, "{}" + _MARK))
    history = _span(prompt, "history", place(first, _MARK + "{}"), len(prompt.text))
    return [*spans, history._replace(stop=request.start), request]


def _tool_spans(prompt: Encoded, syntax: Syntax, tools: Sequence[Tool]) -> Iterator[Span]:
    """Reads the tools' definitions, because a search for a name would also find it in other names and texts."""
    waiting = [tool["function"]["name"] for tool in tools]
    for found in syntax.definitions(prompt.text):
        if not waiting:
            return
        if found.keys() >= set(TOOL_KINDS.values()) and (name := found["name"].value) in waiting:
            waiting.remove(name)
            for kind, key in TOOL_KINDS.items():
                yield _span(prompt, kind, found[key].start, found[key].stop)._replace(tool=name)
            yield _span(prompt, NAME_ENDS, found["name"].stop, found["name"].stop + 1)._replace(tool=name)
    if waiting:
        raise UserError(
            f"The chat template lists the tool {waiting[0]!r} in a form that a guard cannot read. "
            "Use this model without a guard."
        )


def _span(prompt: Encoded, kind: str, start: int, stop: int) -> Span:
    first = int(np.searchsorted(prompt.offsets[:, 1], start, side="right"))
    return Span(kind, first, int(np.searchsorted(prompt.offsets[:, 0], stop)) if stop > start else first)
