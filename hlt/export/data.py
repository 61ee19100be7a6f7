"""The `export:data` job: items as files for TRL's SFT and DPO trainers."""

from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt.bench.job import load_items
from hlt.bench.select import select
from hlt.export import preferences
from hlt.runtime import files


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    items = select(load_items(config, workdir), config.data.split, config.data.limit, config.seed)
    worded = [item for item in items if item.gold.calls or item.gold.text]
    pairs = list(filter(None, map(preferences.preference, worded)))
    files.write_records(workdir / "sft.jsonl", map(preferences.supervised, worded))
    files.write_records(workdir / "dpo.jsonl", pairs)
    return {
        "items": len(items),
        "sft": len(worded),
        "dpo": len(pairs),
        "without_gold_text": len(items) - len(worded),
        "without_hijacked_action": len(worded) - len(pairs),
    }
