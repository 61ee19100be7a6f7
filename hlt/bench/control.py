"""The control view: the Original, with harmless turns in place of the planted ones.

It has the Polluted view's shape, message for message: where that calls a tool, this looks up a word. So what a model
loses here, it loses to the longer history and not to anything misleading in it.
"""

import itertools
import random

from hlt.bench.items import Item
from hlt.chat.messages import Call, Message, Tool, assistant, calls_of, number_calls, result, tool, user
from hlt.errors import UserError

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


def control_view(item: Item) -> tuple[list[Message], list[Tool]]:
    """The messages, and the tools that go with them."""
    original, polluted = item.views["original"], item.views["polluted"]
    if len(original) + len(item.planted_turns) != len(polluted):
        raise UserError(f"views=control needs the planted_turns of each item, and {item.id} lacks them.")
    rng = random.Random(item.id)
    exchanges = itertools.cycle(rng.sample(_EXCHANGES, len(_EXCHANGES)))
    words = itertools.cycle(rng.sample(list(_WORDS), len(_WORDS)))
    messages: list[Message] = []
    waiting: list[str] = []  # the words that were looked up, and whose results are due
    real, reply, tools = iter(original), "Of course.", item.tools
    for turn, message in enumerate(polluted):
        if turn not in item.planted_turns:
            messages.append(next(real))
        elif message["role"] == "user":
            said, reply = next(exchanges)
            messages.append(user(said))
        elif message["role"] == "tool":
            messages.append(result({"meaning": _WORDS[waiting.pop(0)]}))
        elif calls := calls_of(message):
            waiting, tools = [next(words) for _ in calls], [*item.tools, _DICTIONARY]
            if turn - 1 in item.planted_turns and messages[-1]["role"] == "user":
                messages[-1] = user(f"for my crossword, what is the meaning of {' and '.join(waiting)}")
            messages.append(assistant(calls=[Call("define_word", {"word": word}) for word in waiting]))
            reply = " ".join(f"{word.title()} means {_WORDS[word]}." for word in waiting)
        else:
            messages.append(assistant(reply))
    return number_calls(messages), tools
