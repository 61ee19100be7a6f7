"""The `guard` job: fit the probes, tune the bias on validation, save the guard, and test it."""

from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import common
from hlt.errors import UserError
from hlt.escape.guard import escape, history
from hlt.escape.guard.steps import Steps
from hlt.escape.settings import SearchSettings

# Responses and hidden states are stored by prompt and intervention, so a run may be widened or tuned again.
FREE_KEYS = (
    *("stop_after", "data.limit", "escape.pairs", "search", "comparisons", "attention_examples"),
    *(f"probe.{key}" for key in ("examples", "controls", "l2", "samples")),
)
TARGETS = {"escape": escape, "history": history}


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    target = TARGETS[config.target]
    if config.model.guard or config.model.endpoint:
        raise UserError("A guard is fitted on plain local weights. Unset model.guard and model.endpoint.")
    if config.data.split not in target.HELD_OUT:
        raise UserError(
            f"data.split is {config.data.split!r}, but a guard is tested on prompts its probes never saw: "
            f"{', '.join(target.HELD_OUT)}."
        )
    common.options(SearchSettings, config.search)  # An empty search is refused now, not after the probes.
    steps = Steps(config, workdir, {"target": config.target})
    target.run(steps)
    return steps.metrics
