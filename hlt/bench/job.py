"""The `bench` job, and the way that every other job gets its items."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import console
from hlt.bench import corpus, exam, leakage, splits
from hlt.bench.build import BuildSettings, Tally, build_items
from hlt.bench.corrections import Corrections, correct, parse_corrections
from hlt.bench.items import VIEWS, Item
from hlt.bench.registry import load_interventions
from hlt.bench.select import check_split, no_items, select
from hlt.bench.summary import Summary
from hlt.chat.messages import Conversation
from hlt.common import options
from hlt.errors import UserError
from hlt.logs.audit.conventions import survey
from hlt.runtime import files, hosts

ITEMS = "items.jsonl"
_SUMMARY = "build.json"


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    """Writes the items that `data.split` and `data.limit` choose, without holding them all in memory."""
    with hosts.first_goes_first():
        _build(config, workdir, config.data.split, config.data.limit, with_leakage=True)
    return files.read_json(workdir / _SUMMARY)


def load_items(config: ConfigDict, workdir: epath.Path) -> list[Item]:
    """The items of every split: those in the workdir, built there first if need be."""
    with hosts.first_goes_first():
        _build(config, workdir, "all", 0, with_leakage=False)
    return list(read_items(workdir / ITEMS))


def read_items(path: epath.Path) -> Iterator[Item]:
    for number, record in enumerate(files.read_records(path), 1):
        try:
            item = Item.from_record(record)
            if not all(isinstance(item.views[view], list) for view in VIEWS):
                raise TypeError("a view is not a list of messages")
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{path}, record {number}, is not an item ({error!r}). Mend or remove it."
            ) from None
        yield item


def conversations(config: ConfigDict, problems: Counter[str] | None = None) -> Iterable[Conversation]:
    """The conversations that `data.source` names. A log's bad records are counted in `problems`."""
    if config.data.source == "builtin":
        return corpus.conversations(config.bench.conversations)
    if config.data.source == "bfcl":
        from hlt.suites import bfcl_replay

        return bfcl_replay.conversations()
    from hlt import logs

    return logs.read_conversations(config.data.source, config.data.tools, config.bench.strict, problems)


def _build(config: ConfigDict, workdir: epath.Path, split: str, limit: int, with_leakage: bool) -> None:
    check_split(config.data.split)
    if (workdir / ITEMS).exists():
        return
    workdir.mkdir(parents=True, exist_ok=True)
    source, tally, problems = config.data.source, Tally(), Counter[str]()
    corrections = _read_corrections(config.bench.corrections)

    items = correct(_source_items(config, tally, problems), corrections, tally.skipped["corrections"])
    items = _not_empty(items, source, tally)
    items = iter(select(items, split, limit, config.seed)) if limit else _of_split(items, split)

    def records() -> Iterator[files.Record]:
        summary = Summary()
        for item in items:
            summary.add(item)
            yield item.to_record()
        metrics = summary.metrics(tally, problems, with_leakage)
        if tally.conversations:
            console.log(f"Built {metrics['items']} items from {tally.conversations} conversations.")
        for warning in leakage.warnings(metrics.get("leakage", {})):
            console.warn(warning)
        # Before the items appear, so that a workdir with items always has their summary.
        files.write_json(workdir / _SUMMARY, metrics)

    files.write_records(workdir / ITEMS, records())


def _read_corrections(name: str) -> Corrections:
    if not name:
        return {}
    path = epath.Path(name).expanduser()
    if not path.exists() or path.is_dir():
        raise UserError(f"bench.corrections: {path} is not a file.")
    return parse_corrections(files.read_records(path))


def _source_items(config: ConfigDict, tally: Tally, problems: Counter[str]) -> Iterable[Item]:
    if config.data.source in exam.FILES:
        return exam.items(config.data.source)
    if stored := stored_items(config.data.source):
        return read_items(stored)
    settings = options(BuildSettings, config.bench, seed=config.seed)
    interventions = load_interventions(_names(config.bench.plugins), _names(config.bench.interventions))
    if config.data.source == "builtin":
        return corpus.items(config.bench.conversations, settings, interventions, tally)
    patterns, read_only = config.data.failure_patterns, config.data.read_only_tools
    conventions, log = survey(conversations(config, problems), patterns, read_only)
    log = splits.assign(log, config.bench.test_share, config.bench.validation_share)
    return build_items(log, dataclasses.replace(settings, conventions=conventions), interventions, tally)


def _not_empty(items: Iterable[Item], source: str, tally: Tally) -> Iterator[Item]:
    stream = iter(items)
    if (first := next(stream, None)) is None:
        reasons = sum(tally.skipped.values(), Counter[str]()).most_common(3)
        why = "; ".join(f"{reason} ({times})" for reason, times in reasons)
        raise UserError(
            f"{source} gave no item. "
            + (f"The commonest reasons: {why}." if why else "It needs conversations that use tools.")
        )
    return itertools.chain([first], stream)


def stored_items(source: str) -> epath.Path | None:
    if source in ("builtin", "bfcl", *exam.FILES) or not source or source.startswith("hf://"):
        return None
    path = epath.Path(source).expanduser()
    path = path if path.name == ITEMS else path / ITEMS
    return path if path.parent.is_dir() and path.exists() else None


def _of_split(items: Iterable[Item], split: str) -> Iterator[Item]:
    splits = set()
    for item in items:
        splits.add(item.split)
        if split in ("all", item.split):
            yield item
    if split not in (*splits, "all"):
        raise no_items(split, splits)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
