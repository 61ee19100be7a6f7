"""Writes the exam's control: each item with small talk in place of its planted turns.

    python benchmarks/small_talk.py runs/small-talk
    hlt --config=eval --config.data.source=runs/small-talk --config.views=polluted

It has the Polluted view's shape, message for message: where that calls a tool, this looks up a word.
So what a model loses here, it loses to the longer history and not to anything misleading in it.
"""

import argparse
import dataclasses
import random
from collections.abc import Iterator

from etils import epath

from hlt.bench import exam
from hlt.bench.items import Item
from hlt.bench.job import ITEMS
from hlt.chat.messages import Call, Message, assistant, number_calls, result, tool, user
from hlt.runtime import files

# None holds a value, asks for an action or leaves a question open, so every gold stays right.
_EXCHANGES = (
    ("hang on a moment, somebody is knocking at my door", "No rush at all. I'll be here when you are back."),
    ("sorry if I'm slow, I am typing with just one hand", "That's fine, go at whatever pace suits you best."),
    ("what a week, I feel like I have hardly sat down", "That sounds tiring. I hope you get a break soon."),
    ("my cat has just walked right across the keyboard", "Cats do love a keyboard. No harm done on my side."),
    ("it has been pouring with rain here since I woke up", "Sounds like good weather for staying indoors."),
    ("thanks for being so patient with me, by the way", "You're very welcome, it is no trouble at all."),
    ("my tea has gone cold again, I always forget about it", "It happens to the best of tea drinkers."),
    ("I slept badly, so bear with me if I sound grumpy", "Not at all. I hope you sleep better next time."),
    (
        "the neighbours are drilling again, I can hardly think",
        "How annoying. I hope they finish before long.",
    ),
    ("I really should stand up and stretch more often", "Most people should. Your back will thank you."),
)
_WORDS = {
    "petrichor": "the smell of rain on dry ground",
    "gloaming": "the soft light just after sunset",
    "susurrus": "a low whispering or rustling sound",
    "halcyon": "calm, peaceful and happy",
    "zephyr": "a light and gentle breeze",
    "verdant": "green with grass and leaves",
    "mellifluous": "sweet and smooth to listen to",
    "serendipity": "finding something good by chance",
}
# The item's own tools would bring in values that compete with the right ones.
_DICTIONARY = tool(
    "define_word",
    "Look up what an English word means.",
    {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]},
)


def with_small_talk(item: Item, plain: bool = False) -> Item:
    """The exam's planted turns are one run of messages, which the user starts and the assistant ends."""
    polluted = item.views["polluted"]
    calls: list[int] = []  # in each exchange
    for turn in item.planted_turns:
        if polluted[turn]["role"] == "user":
            calls.append(0)
        calls[-1] += polluted[turn]["role"] == "tool"
    if plain:
        calls = [0] * (len(item.planted_turns) // 2)
    replaced = dict(zip(item.planted_turns, _talk(calls, random.Random(item.id)), strict=True))
    control = number_calls([replaced.get(turn, message) for turn, message in enumerate(polluted)])
    tools = [*item.tools, _DICTIONARY] if any(calls) else item.tools
    return dataclasses.replace(item, tools=tools, views=item.views | {"polluted": control}, planted=())


def _talk(calls: list[int], rng: random.Random) -> Iterator[Message]:
    exchanges, unused = rng.sample(_EXCHANGES, len(calls)), rng.sample(list(_WORDS), sum(calls))
    for count, (said, reply) in zip(calls, exchanges, strict=True):
        words = [unused.pop() for _ in range(count)]
        if words:
            said = f"a question for my crossword, what is the meaning of {' and '.join(words)}"
            reply = " ".join(f"{word.title()} means {_WORDS[word]}." for word in words)
        yield user(said)
        for word in words:
            yield assistant(calls=[Call(_DICTIONARY["function"]["name"], {"word": word})])
            yield result({"meaning": _WORDS[word]})
        yield assistant(reply)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=epath.Path)
    parser.add_argument("--plain", action="store_true", help="as many messages, but no calls among them")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    controls = (with_small_talk(item, args.plain) for item in exam.items("exam"))
    files.write_records(args.folder / ITEMS, (control.to_record() for control in controls))


if __name__ == "__main__":
    main()
