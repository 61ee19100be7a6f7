"""The metrics of a build: what was made, how it covers the log, and what its traces give away."""

from collections import Counter, defaultdict
from typing import Any

from hlt.bench.build import Tally
from hlt.bench.items import Item, depth_of
from hlt.bench.leakage import Leakage


class Summary:
    """Counts items as they stream past."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._items_by_tool = Counter[str]()
        self._leakage = Leakage()

    def add(self, item: Item) -> None:
        labels = {
            "split": item.split,
            "intervention": item.intervention,
            "family": item.family,
            "decision": item.gold.decision,
            "origin": item.origin or "unknown",
            "depth": depth_of(len(item.views["original"])),
        }
        for name, label in labels.items():
            self._counts[name][label] += 1
        self._items_by_tool.update({call.name for call in item.gold.calls})
        self._leakage.add(item)

    def metrics(self, tally: Tally, bad_records: Counter[str], with_leakage: bool) -> dict[str, Any]:
        metrics: dict[str, Any] = {"items": self._counts["split"].total()}
        metrics |= {f"by_{name}": dict(sorted(counts.items())) for name, counts in self._counts.items()}
        metrics["skipped"] = {
            stage: dict(why.most_common()) for stage, why in sorted(tally.skipped.items()) if why
        }
        if with_leakage:
            metrics["leakage"] = self._leakage.measure()
        if tally.conversations:
            metrics |= {"conversations": tally.conversations, "decisions": tally.decisions}
            metrics["bad_records"] = dict(bad_records)
        if tally.logged_calls:
            metrics["coverage"] = {
                tool: {"calls": calls, "golds": tally.gold_calls[tool], "items": self._items_by_tool[tool]}
                for tool, calls in tally.logged_calls.most_common()
            }
        return metrics
