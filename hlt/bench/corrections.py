"""Applies the golds that a reader has rejected or corrected in a report's browser."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import pydantic
from etils import epath

from hlt import console
from hlt.bench import stored, validate
from hlt.bench.items import Gold, Item
from hlt.errors import UserError

Corrections = Mapping[str, Gold | None]  # by the decision's id; None rejects its gold


class _Line(pydantic.BaseModel, coerce_numbers_to_str=True):
    decision: str
    gold: Gold | None


def read_corrections(name: str) -> Corrections:
    if not name:
        return {}
    path = epath.Path(name).expanduser()
    if not path.exists() or path.is_dir():
        raise UserError(f"bench.corrections: {path} is not a file.")
    return {line.decision: line.gold for line in stored.records(path, _Line.model_validate)}


def correct(items: Iterable[Item], corrections: Corrections, skipped: Counter[str]) -> Iterator[Item]:
    """The items less those with a rejected gold, and with each corrected gold in place."""
    unmatched = set(corrections)
    for item in items:
        unmatched.discard(item.decision_id)
        if item.decision_id not in corrections:
            yield item
        elif gold := corrections[item.decision_id]:
            yield _with_gold(item, gold)
        else:
            skipped["its gold was rejected"] += 1
    if unmatched:
        console.warn(f"{len(unmatched)} of the {len(corrections)} corrections match no item of this source.")


def _with_gold(item: Item, gold: Gold) -> Item:
    planted = tuple(text for text in item.planted if text.lower() not in validate.gold_text(gold))
    item = dataclasses.replace(item, gold=gold, planted=planted)
    if fault := validate.find_gold_fault(item):
        raise UserError(f"bench.corrections, decision {item.decision_id}: {fault}.")
    if validate.oracle_lacks_a_value(item):  # A teacher on that view could only guess the new gold.
        return dataclasses.replace(item, views=item.views | {"oracle": item.views["original"]})
    return item
