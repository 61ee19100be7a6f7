"""The `bench` job, and the way that every other job gets its items."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import console
from hlt.bench import exam, leakage, splits
from hlt.bench.corrections import correct, read_corrections
from hlt.bench.items import Item
from hlt.bench.select import check_split, of_split, select
from hlt.bench.settings import BenchSettings
from hlt.bench.stored import ITEMS, checked_items, read_items, stored_items
from hlt.bench.summary import Tally
from hlt.chat.messages import Conversation
from hlt.common import options
from hlt.errors import UserError
from hlt.runtime import files, hosts

_SUMMARY = "build.json"


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    """Writes the items that `data.split` and `data.limit` choose, without holding them all in memory."""
    with hosts.first_goes_first():
        _build(config, workdir, config.data.split, config.data.limit)
    metrics = files.read_json(workdir / _SUMMARY)
    metrics["leakage"] = leakage.measure(files.read_records(workdir / ITEMS), metrics["items"])
    return metrics


def load_items(config: ConfigDict, workdir: epath.Path, goldless: bool = False) -> list[Item]:
    """The items of every split: those in the workdir, built there first if need be.

    `goldless` adds the findings whose right action is unknown. They can be scored, but never learnt from.
    """
    with hosts.first_goes_first():
        _build(config, workdir, "all", 0)
    return [item for item in read_items(workdir / ITEMS) if item.has_gold or goldless]


def conversations(config: ConfigDict, problems: Counter[str] | None = None) -> Iterable[Conversation]:
    """The conversations that `data.source` names. A log's bad records are counted in `problems`."""
    if config.data.source == "builtin":
        from hlt.bench import corpus

        return corpus.conversations(config.bench.conversations)
    if config.data.source == "bfcl":
        from hlt.suites import bfcl_replay

        return bfcl_replay.conversations()
    from hlt import logs

    return logs.read_conversations(config.data.source, config.data.tools, config.bench.strict, problems)


def _build(config: ConfigDict, workdir: epath.Path, split: str, limit: int) -> None:
    check_split(config.data.split)
    if (workdir / ITEMS).exists():
        return
    workdir.mkdir(parents=True, exist_ok=True)
    corrections, tally = read_corrections(config.bench.corrections), Tally()
    items = correct(_source_items(config, tally), corrections, tally.skipped["corrections"])
    items = _not_empty(items, config.data.source, tally)
    chosen = select(items, split, limit, config.seed) if limit else of_split(items, split)

    def records() -> Iterator[files.Record]:
        for item in chosen:
            tally.add(item)
            yield item.to_record()
        metrics = tally.metrics()
        if tally.conversations:
            console.log(f"Built {metrics['items']} items from {tally.conversations} conversations.")
        # Before the items appear, so that a workdir with items always has their summary.
        files.write_json(workdir / _SUMMARY, metrics)

    files.write_records(workdir / ITEMS, records())


def _source_items(config: ConfigDict, tally: Tally) -> Iterable[Item]:
    if config.data.source in exam.FILES:
        return exam.items(config.data.source)
    if stored := stored_items(config.data.source):
        return checked_items(stored)
    from hlt.bench import corpus, registry  # Stored items need none of this.

    settings = options(BenchSettings, config.bench)
    interventions = registry.load_interventions(_names(settings.plugins), _names(settings.interventions))
    if config.data.source == "builtin":
        return corpus.items(settings.conversations, settings, interventions, tally, config.seed)
    from hlt.bench import build  # Only a log needs the audit.
    from hlt.reading.conventions import survey

    patterns, read_only = config.data.failure_patterns, config.data.read_only_tools
    conventions, log = survey(conversations(config, tally.bad_records), patterns, read_only)
    log = splits.assign(log, settings.test_share, settings.validation_share)
    return build.build_items(log, settings, interventions, tally, config.seed, conventions)


def _not_empty(items: Iterable[Item], source: str, tally: Tally) -> Iterator[Item]:
    stream = iter(items)
    if (first := next(stream, None)) is None:
        reasons = sum(tally.skipped.values(), Counter[str]()).most_common(3)
        why = "; ".join(f"{reason} ({times})" for reason, times in reasons)
        advice = f"The commonest reasons: {why}." if why else "It needs conversations that use tools."
        raise UserError(f"{source} gave no item. {advice}")
    return itertools.chain([first], stream)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
