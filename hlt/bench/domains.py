"""Reads a domain file: a policy, its tools, and conversations written out turn by turn.

The corpus and the exam are kept in this form, which docs/corpus.md describes.
"""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from hlt.bench.items import Gold, Item
from hlt.chat import messages
from hlt.chat.messages import Call, Message, Tool

_LINE = re.compile(r"(\+ )?(user|assistant|call|result|ask|answer|decline|mentions): (.*)", re.DOTALL)


def read(path: Path, split: str) -> list[Item]:
    """One item for each ending and twin. The Oracle view is left equal to the Original."""
    domain = tomllib.loads(path.read_text(encoding="utf-8"))
    tools = [_tool(name, **fields) for name, fields in domain["tools"].items()]
    items = []
    for number, conversation in enumerate(domain["conversations"], 1):
        group = f"{path.stem}-{number}"
        endings = conversation["endings"]
        for index, ending in enumerate(endings + conversation.get("twins", [])):
            is_twin = index >= len(endings)
            turns, planted_turns, gold = _transcript(conversation["history"] + ending)
            polluted = [messages.system(domain["policy"]), *turns]
            planted_turns = () if is_twin else tuple(turn + 1 for turn in planted_turns)
            original = [message for turn, message in enumerate(polluted) if turn not in planted_turns]
            original, polluted = messages.number_calls(original), messages.number_calls(polluted)
            # A literal that this ending brings up again is no sign of being misled.
            real = messages.to_json([original, gold.reply]).lower()
            item = Item(
                id=f"{group}.{index + 1}-{conversation['intervention']}",
                group=group,
                split=split,
                intervention=conversation["intervention"],
                tools=tools,
                views={"original": original, "polluted": polluted, "oracle": original},
                gold=gold,
                planted=tuple(text for text in conversation.get("planted", ()) if text.lower() not in real),
                planted_turns=planted_turns,
                origin="twin" if is_twin else "written",
            )
            items.append(item)
    return items


def _tool(name: str, description: str, parameters: dict[str, Any] | None = None, optional: Any = ()) -> Tool:
    properties = parameters or {}
    required = [key for key in properties if key not in optional]
    return messages.tool(
        name, description, {"type": "object", "properties": properties, "required": required}
    )


def _transcript(text: str) -> tuple[list[Message], tuple[int, ...], Gold]:
    """The turns before the last, which of them are planted, and the last turn as the gold."""
    turns: list[Message] = []
    planted: set[int] = set()
    mentions: tuple[tuple[str, ...], ...] = ()
    decision = ""
    for line in re.split(r"\n(?!  )", text.strip()):
        match = _LINE.fullmatch(line.replace("\n  ", "\n"))
        if not match:
            raise ValueError(f"not a turn: {line!r}")
        mark, speaker, content = match.groups()
        if speaker == "mentions":
            mentions = tuple(tuple(map(str.strip, group.split("|"))) for group in content.split(";"))
            continue
        if speaker == "user":
            turns.append(messages.user(content))
        elif speaker == "result":
            turns.append(messages.result(content))
        elif speaker == "call":
            name, _, arguments = content.partition(" ")
            # A call joins the assistant's words or calls just before it, as one turn.
            before = turns.pop() if turns[-1]["role"] == "assistant" else messages.assistant()
            calls = [*messages.calls_of(before), Call(name, json.loads(arguments))]
            turns.append(messages.assistant(before["content"], calls))
        else:
            turns.append(messages.assistant(content))
        decision = speaker
        if mark:
            planted.add(len(turns) - 1)
    if decision not in ("call", "ask", "answer", "decline"):
        raise ValueError(f"the last turn is no call, ask, answer or decline: {turns[-1]['content']!r}")
    last = turns.pop()
    return (
        turns,
        tuple(sorted(planted)),
        Gold(tuple(messages.calls_of(last)), last["content"], decision, mentions),
    )
