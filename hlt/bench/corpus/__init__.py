"""The built-in data: model-written conversations, in one file for each domain."""

import dataclasses
import functools
import itertools
import random
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from hlt.bench import domains, oracle, validate
from hlt.bench.decisions import Decision, Unfit
from hlt.bench.items import Gold, Item
from hlt.bench.registry import Intervention, load_interventions, planted_item
from hlt.bench.select import interleave
from hlt.bench.settings import BenchSettings
from hlt.bench.summary import Tally
from hlt.chat.messages import Conversation, calls_of, number_calls
from hlt.reading import parts_of
from hlt.reading.transcript import Transcript

# Of every 20. A split follows from a name alone, so a new file moves nothing.
_DOMAIN_SPLITS = ("validation",) * 2 + ("unseen_functions",) + ("train",) * 17
_CONVERSATION_SPLITS = ("test",) * 3 + ("regenerated",) + ("train",) * 16  # within the training domains


def conversations(count: int = 0) -> Iterator[Conversation]:
    """The first `count` conversations (0 is all) with no pollution, each with its first ending."""
    for item, *_ in _written()[: count or None]:
        messages = number_calls([*item.views["original"], item.gold.reply])
        yield Conversation(item.group, item.group, messages, item.tools, True, item.split)


def items(
    count: int = 0,
    settings: BenchSettings | None = None,
    interventions: Sequence[Intervention] | None = None,
    tally: Tally | None = None,
    seed: int = 0,
) -> Iterator[Item]:
    """The items of the first `count` conversations. A plug-in plants its own turns in a share of them."""
    settings, tally = settings or BenchSettings(), tally or Tally()
    interventions = interventions or load_interventions()
    built_in = {each.name for each in load_interventions()}
    for endings, in_turn in zip(_written()[: count or None], itertools.cycle(interventions), strict=False):
        named = [each for each in interventions if each.name == endings[0].intervention]
        tally.conversations += 1
        # Training reads a conversation's history once for all its endings, so more of them cost little.
        kept = len(endings) if endings[0].split == "train" else min(settings.per_conversation, len(endings))
        for item in sorted(random.Random(endings[0].group).sample(endings, kept), key=endings.index):
            tally.decisions += 1
            if item.split == "regenerated":
                shuffled = random.Random(item.id).sample(interventions, len(interventions))
                yield from itertools.islice(_made(item, shuffled, seed, tally), 1)
            else:
                yield from _made(item, named if in_turn.name in built_in else [*named, in_turn], seed, tally)


def _made(item: Item, interventions: Sequence[Intervention], seed: int, tally: Tally) -> Iterator[Item]:
    """The item under each intervention that fits: as it was written, or with turns planted by rule."""
    original = item.views["original"]
    transcript = Transcript(Conversation(item.group, item.group, original, item.tools, split=item.split))
    decision = Decision(item.decision_id, transcript, len(original), item.gold)
    for intervention in interventions:
        try:
            if intervention.name != item.intervention or item.split == "regenerated":
                yield planted_item(decision, intervention, seed)
            else:
                views = item.views | {"oracle": oracle.oracle_view(original)}
                written = dataclasses.replace(item, views=views, family=intervention.family)
                if fault := validate.find_fault(written):
                    raise Unfit(fault)
                yield written
        except Unfit as reason:
            tally.skipped[intervention.name][str(reason)] += 1


@functools.cache
def _written() -> list[list[Item]]:
    """Each conversation's items. The splits take turns, so that a few conversations already cover them all."""
    by_split = defaultdict(list)
    for path in sorted(Path(__file__).parent.glob("*.toml")):
        for group, endings in itertools.groupby(domains.read(path, ""), lambda item: item.group):
            split = _pick(_DOMAIN_SPLITS, path.stem)
            if split == "train":
                split = _pick(_CONVERSATION_SPLITS, group)
            # Nothing is planted in a twin or an opening, so they would flatter a score on polluted history.
            kept = [item for item in endings if split == "train" or item.origin != "twin"]
            kept += _on_the_way(kept[0]) if split == "train" else ()
            by_split[split].append([dataclasses.replace(item, split=split) for item in kept])
    return interleave(by_split[split] for split in sorted(by_split, key=lambda split: -len(by_split[split])))


def _on_the_way(item: Item) -> Iterator[Item]:
    """The assistant's real turns before the last request. They cost little, as their prompts are read anyway."""
    polluted = item.views["polluted"]
    policy, history, _ = parts_of(polluted)
    for at, turn in enumerate(history, len(policy)):
        planted = tuple(index for index in item.planted_turns if index < at)
        calls, words = tuple(calls_of(turn)), turn["content"]
        # Other remarks are small talk, and may state what no result has shown.
        is_decision = calls or words.endswith("?") or polluted[at - 1]["role"] == "tool"
        if turn["role"] == "assistant" and is_decision and not {at - 1, at} & set(item.planted_turns):
            gold = Gold(calls) if calls else Gold((), words, "ask" if words.endswith("?") else "answer")
            original = number_calls([m for index, m in enumerate(polluted[:at]) if index not in planted])
            yield dataclasses.replace(
                item,
                id=f"{item.group}.t{at}-{item.intervention}",
                views={"original": original, "polluted": polluted[:at], "oracle": original},
                gold=gold,
                planted=(),
                planted_turns=planted,
                origin="written" if planted else "opening",
            )


def _pick(splits: Sequence[str], name: str) -> str:
    return splits[zlib.crc32(name.encode()) % len(splits)]
