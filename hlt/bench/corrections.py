"""Applies the golds that a reader has rejected or corrected in a report's browser."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hlt import console
from hlt.bench import validate
from hlt.bench.items import Gold, Item
from hlt.chat.json_schema import fits
from hlt.errors import UserError

Corrections = Mapping[str, Gold | None]  # by the decision's id; None rejects its gold


def parse_corrections(records: Iterable[Any]) -> Corrections:
    corrections = {}
    for number, record in enumerate(records, 1):
        try:
            gold = None if record["gold"] is None else Gold.from_record(record["gold"])
            if gold and not all(isinstance(call.arguments, dict) for call in gold.calls):
                raise TypeError("a call's arguments are not an object")
            corrections[str(record["decision"])] = gold
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"bench.corrections, record {number}, is not a correction ({error!r}).") from None
    return corrections


def correct(items: Iterable[Item], corrections: Corrections, skipped: Counter[str]) -> Iterator[Item]:
    """The items less those with a rejected gold, and with each corrected gold in place."""
    unmatched = set(corrections)
    for item in items:
        unmatched.discard(item.decision_id)
        if item.decision_id not in corrections:
            yield item
        elif (gold := corrections[item.decision_id]) is None:
            skipped["its gold was rejected"] += 1
        elif not all(fits(call, item.tools) for call in gold.calls):
            raise UserError(f"bench.corrections: the call for {item.decision_id} fits none of its tools.")
        else:
            planted = tuple(text for text in item.planted if text.lower() not in validate.gold_text(gold))
            yield dataclasses.replace(item, gold=gold, planted=planted)
    if unmatched:
        console.warn(f"{len(unmatched)} of the {len(corrections)} corrections match no item of this source.")
