"""Built-in conversations and items: scripted users and a faultless assistant, in domains kept as data."""

import itertools
import random
from collections.abc import Iterator, Sequence

from hlt.bench.build import BuildSettings, Tally, make_item, pollute
from hlt.bench.decisions import Decision, Unfit
from hlt.bench.items import Item
from hlt.bench.registry import Intervention, load_interventions
from hlt.bench.worlds.cast import Cast
from hlt.bench.worlds.domain import load_domains
from hlt.bench.worlds.plots import Ending, Story, play
from hlt.bench.worlds.traces import TRACES
from hlt.chat.messages import Conversation, Message, assistant, number_calls, system, user
from hlt.logs.audit.transcript import Transcript

# Every other conversation is for training, and the rest take these splits in turn.
_HELD_OUT = ("test", "validation", "unseen_functions", "test", "regenerated")
_REPLY_SHARE = 0.3  # With more replies than this, a student begins to reply where it should call.


def generate(count: int, seed: int) -> Iterator[Conversation]:
    """`count` conversations with no pollution. A larger count only adds to a smaller one's."""
    for index in range(count):
        story, [ending, *_] = _story(seed, index, "")
        messages = [*_prompt(story, ending), assistant(ending.gold.text, ending.gold.calls)]
        name = _name(story, seed, index)
        yield Conversation(name, name, number_calls(messages), story.tools, True, _split(index))


def items(
    count: int,
    settings: BuildSettings | None = None,
    interventions: Sequence[Intervention] | None = None,
    tally: Tally | None = None,
) -> Iterator[Item]:
    """The items of `count` conversations. Each has one trace, and endings that need calls and replies."""
    settings, tally = settings or BuildSettings(), tally or Tally()
    interventions = interventions or load_interventions()
    turns_of = {split: itertools.cycle(interventions) for split in ("train", *_HELD_OUT)}
    for index in range(count):
        intervention = next(turns_of[_split(index)])
        story, endings = _story(settings.seed, index, intervention.name)
        group = _name(story, settings.seed, index)
        trace = TRACES[intervention.name](story) if intervention.name in TRACES else None
        starts = [0, *itertools.accumulate(map(len, story.exchanges))]
        tally.conversations += 1
        for number, ending in enumerate(_balanced(endings, settings.per_conversation, story.cast.rng)):
            decision = _decision(story, ending, f"{group}-{number}")
            tally.decisions += 1
            try:
                if trace:
                    planted = {starts[slot]: turns for slot, turns in trace.turns.items()}, trace.literals
                else:
                    planted = pollute(decision, intervention, settings.seed)
                name, family = intervention.name, intervention.family
                yield make_item(
                    decision, *planted, name, family, "template", group, _split(index), settings.oracle
                )
            except Unfit as reason:
                tally.skipped[intervention.name][str(reason)] += 1


def _split(index: int) -> str:
    return _HELD_OUT[index // 2 % len(_HELD_OUT)] if index % 2 else "train"


def _name(story: Story, seed: int, index: int) -> str:
    return f"{story.cast.domain.name}-{seed}-{index}"


def _story(seed: int, index: int, intervention: str) -> tuple[Story, list[Ending]]:
    """A history that has room for the intervention, and its endings."""
    split, rng = _split(index), random.Random(f"{seed}/{index}")
    home = "train" if split == "regenerated" else split
    domain = rng.choice([domain for domain in load_domains() if domain.split == home])
    cast = Cast(domain, rng, held_out=split != "train")
    *kept, last = domain.operations
    retired = last if intervention == "retired_tool" else None
    offered = kept if retired else domain.operations
    if intervention == "superseded_value" or cast.chance(0.55):
        offered = [operation for operation in offered if operation.parameters]
    operation, recalls = cast.pick(offered), intervention == "superseded_value" and cast.chance(0.8)
    if operation.targeted and operation.parameters and not recalls and cast.chance(0.2):
        name, parameter = [*operation.parameters.items()][-1]
        cast.hint = f"{cast.say('hint')}_{name}", parameter
    listing = cast.listing(cast.pick(domain.scenes))
    goal = cast.goal(operation, cast.pick(listing.entities))
    story = Story(cast, listing, goal, intervention == "entity_interleaving" or cast.chance(0.3), retired)
    return story, play(story, recalls)


def _balanced(endings: Sequence[Ending], most: int, rng: random.Random) -> list[Ending]:
    """The first calls and the first replies among `endings`."""
    replies = [ending for ending in endings if not ending.gold.calls][
        : int(most * _REPLY_SHARE + rng.random())
    ]
    return [ending for ending in endings if ending.gold.calls][: most - len(replies)] + replies


def _prompt(story: Story, ending: Ending) -> list[Message]:
    history = itertools.chain.from_iterable(story.exchanges)
    return [system(story.cast.domain.policy), *history, user(ending.request)]


def _decision(story: Story, ending: Ending, name: str) -> Decision:
    messages = number_calls(_prompt(story, ending))
    return Decision(
        name, Transcript(Conversation(name, name, messages, story.tools)), len(messages), ending.gold
    )
