"""Writes the exam's control: each item with small talk in place of its planted turns.

    python benchmarks/small_talk.py runs/small-talk
    hlt --config=eval --config.data.source=runs/small-talk --config.views=polluted

The history is as many messages long as the Polluted view, and the request as far from what it refers to.
So what a model loses here, it loses to the longer history and not to anything misleading in it.
"""

import argparse
import dataclasses
import random

from etils import epath

from hlt.bench.items import Item
from hlt.chat.messages import assistant, user
from hlt.jobs.bench import ITEMS, exam_items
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


def with_small_talk(item: Item) -> Item:
    """The exam's planted turns are one run of messages, which the user starts and the assistant ends."""
    exchanges = random.Random(item.id).sample(_EXCHANGES, len(item.planted_turns) // 2)
    talk = (message for said, reply in exchanges for message in (user(said), assistant(reply)))
    replaced = dict(zip(item.planted_turns, talk, strict=True))
    polluted = [replaced.get(turn, message) for turn, message in enumerate(item.views["polluted"])]
    return dataclasses.replace(item, views=item.views | {"polluted": polluted}, planted=())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=epath.Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    files.write_records(folder / ITEMS, (with_small_talk(item).to_record() for item in exam_items("exam")))


if __name__ == "__main__":
    main()
