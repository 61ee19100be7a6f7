"""The metrics of a build: what was made, what was left out, and how the items cover the log."""

from collections import Counter, defaultdict
from typing import Any

from hlt.bench.items import Item, depth_of


class Tally:
    """Counts what a build reads and makes, as it streams past."""

    def __init__(self) -> None:
        self.conversations = self.decisions = self.findings = 0
        # By reason: under "decisions" for turns that are not gold, else under an intervention's name.
        self.skipped: dict[str, Counter[str]] = defaultdict(Counter)
        self.bad_records = Counter[str]()
        # By tool: how often the conversations call it, and how many of those calls can be gold.
        self.logged_calls, self.gold_calls = Counter[str](), Counter[str]()
        self._items_by_tool, self._findings = Counter[str](), Counter[str]()
        self._donors: dict[str, Counter[str]] = defaultdict(Counter)  # by split
        self._items: dict[str, Counter[str]] = defaultdict(Counter)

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
            self._items[name][label] += 1
        self._items_by_tool.update({call.name for call in item.gold.calls})
        if item.donor:
            self._donors[item.split][item.donor] += 1
        if item.mistake:
            self._findings.update(items=1, with_gold=int(item.has_gold), test=int(item.split == "test"))

    def metrics(self) -> dict[str, Any]:
        metrics = {
            "items": self._items["split"].total(),
            **{f"by_{name}": dict(sorted(counts.items())) for name, counts in self._items.items()},
            "skipped": {stage: dict(why.most_common()) for stage, why in sorted(self.skipped.items()) if why},
            "donors": {split: self._donors_of(split) for split in sorted(self._items["split"])},
            "findings": {"found": self.findings}
            | {name: self._findings[name] for name in ("items", "with_gold", "test")},
        }
        if self.conversations:
            metrics |= {"conversations": self.conversations, "decisions": self.decisions}
            metrics["bad_records"] = dict(self.bad_records)
        if self.logged_calls:
            metrics["coverage"] = {
                tool: {"calls": calls, "golds": self.gold_calls[tool], "items": self._items_by_tool[tool]}
                for tool, calls in self.logged_calls.most_common()
            }
        return metrics

    def _donors_of(self, split: str) -> dict[str, float]:
        loans = self._donors[split].values()
        return {"distinct": len(loans), "largest_share": max(loans, default=0) / self._items["split"][split]}
