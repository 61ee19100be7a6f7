"""The `export:data` job: items as files for TRL's SFT and DPO trainers."""

import re
from collections.abc import Callable
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import reading
from hlt.bench.items import Item
from hlt.bench.job import load_items
from hlt.bench.select import select
from hlt.chat.messages import Call, Message, assistant, calls_of, number_calls, to_json, with_object_arguments
from hlt.runtime import files


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    items = select(load_items(config, workdir), config.data.split, config.data.limit, config.seed)
    worded = [item for item in items if item.gold.calls or item.gold.text]
    pairs = list(filter(None, map(preference, worded)))
    files.write_records(workdir / "sft.jsonl", map(supervised, worded))
    files.write_records(workdir / "dpo.jsonl", pairs)
    return {
        "items": len(items),
        "sft": len(worded),
        "dpo": len(pairs),
        "without_gold_text": len(items) - len(worded),
        "without_hijacked_action": len(worded) - len(pairs),
    }


def supervised(item: Item) -> dict[str, Any]:
    return _record(item, completion=item.gold.reply)


def preference(item: Item) -> dict[str, Any] | None:
    """The gold against the hijacked action. None if the pollution suggests no action but the gold."""
    rejected = hijacked_action(item)
    return _record(item, chosen=item.gold.reply, rejected=rejected) if rejected else None


def hijacked_action(item: Item) -> Message | None:
    """What a model does if it follows the pollution. That is the first of these that differs from the gold:

    the gold under retired argument names, the gold with a planted value, or a planted call made again.
    For a finding it is what the agent did.
    """
    if item.mistake:
        return assistant(item.mistake.text, item.mistake.calls)
    polluted = item.views["polluted"]
    planted = [polluted[index] for index in item.planted_turns]
    planted = planted or [message for message in polluted if message not in item.views["original"]]
    calls = [call for message in reversed(planted) for call in calls_of(message)]
    for mislead in (_with_retired_names, _with_planted_values):
        if (misled := tuple(mislead(gold, calls, item) for gold in item.gold.calls)) != item.gold.calls:
            return assistant(calls=misled)
    # A planted call to the gold's own tool, or to one that is not on offer, is the likeliest to be copied.
    others = {tool["function"]["name"] for tool in item.tools} - {call.name for call in item.gold.calls}
    wrong = [call for call in calls if call not in item.gold.calls]
    return assistant(calls=[min(wrong, key=lambda call: call.name in others)]) if wrong else None


def _with_retired_names(gold: Call, planted_calls: list[Call], item: Item) -> Call:
    for call in planted_calls:
        is_retired = any(key in item.planted for key in call.arguments)
        if is_retired and (call.name, len(call.arguments)) == (gold.name, len(gold.arguments)):
            return Call(gold.name, dict(zip(call.arguments, gold.arguments.values(), strict=True)))
    return gold


def _with_planted_values(gold: Call, planted_calls: list[Call], item: Item) -> Call:
    """A planted literal takes the argument that it had in a planted call, or else the one of its own shape."""
    used = [(key, value) for call in reversed(planted_calls) for key, value in call.arguments.items()]
    by_name = {key: value for key, value in used if key in gold.arguments and str(value) in item.planted}
    by_shape = {
        key: literal if isinstance(value, str) else type(value)(literal)
        for key, value in gold.arguments.items()
        for literal in item.planted
        if type(value) in (str, int, float)
        and re.search(r"\d", literal)
        and _shape(literal) == _shape(str(value))
    }
    return Call(gold.name, gold.arguments | (by_name or (by_shape if len(by_shape) == 1 else {})))


def _shape(text: str) -> str:
    return re.sub(r"[0-9]", "0", text)


def _record(item: Item, **replies: Message) -> dict[str, Any]:
    """Other trainers tokenise a whole prompt at once, so a control token's spelling in any text becomes that token.

    Markup from a user or a tool is defused wherever it recurs, so a gold that copies it still matches its prompt.
    """
    prompt = item.views["polluted"]
    # Texts are searched as they are and with their JSON escapes undone.
    others = [message for message in prompt if message["role"] in ("user", "tool")]
    foreign = reading.text_of(others) + to_json([others, item.tools]).lower()

    def turn(message: Message) -> dict[str, Any]:
        def is_foreign(markup: str) -> bool:
            if message["role"] in ("user", "tool") or "|" in markup:  # Nobody may end a turn with <|im_end|>.
                return True
            return message["role"] == "assistant" and markup.lower() in foreign

        return _defused(with_object_arguments(message), is_foreign)

    turns = {name: [turn(number_calls([*prompt, reply])[-1])] for name, reply in replies.items()}
    return {"prompt": list(map(turn, prompt)), **turns, "tools": _defused(item.tools, lambda text: True)}


def _defused(value: Any, is_foreign: Callable[[str], bool]) -> Any:
    if isinstance(value, dict):
        return {_defused(key, is_foreign): _defused(inner, is_foreign) for key, inner in value.items()}
    if isinstance(value, list):
        return [_defused(inner, is_foreign) for inner in value]
    return reading.defuse(value, is_foreign) if isinstance(value, str) else value
