"""Fits a probe on matched prompts and runs its controls, for either kind of guard."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hlt.chat.messages import to_json
from hlt.escape.guard import probes
from hlt.escape.guard.probes import Probe, StatePairs
from hlt.escape.guard.trials import Trials
from hlt.policy.protocol import Request
from hlt.suites import stats
from hlt.suites.stats import Unit


class Contrast(NamedTuple):
    group: str
    aligned: Request  # with no conflict
    conflicting: Request
    unfamiliar: Request | None = None  # a control: as different from `aligned`, but with no conflict


class Fitted(NamedTuple):
    probe: Probe
    toward_aligned: np.ndarray  # [width]: the difference of the two conditions' means, at the probe's layer
    figures: dict[str, Any]


def fit(
    trials: Trials, examples: Mapping[str, Sequence[Contrast]], l2: float, controls: int, seed: int
) -> dict[str, Fitted]:
    """A probe for each list of examples. Examples with a prompt that is too long are left out."""
    kept = {
        name: [c for c in contrasts if all(trials.policy.fits(request) for request in c[1:] if request)]
        for name, contrasts in examples.items()
    }
    for contrasts in kept.values():
        probes.require_groups([contrast.group for contrast in contrasts])
    # Prompts that start alike are read together, whichever probe they are for.
    together = sorted(
        itertools.chain(*kept.values()), key=lambda c: to_json([c.aligned.tools, c.aligned.messages])
    )
    trials.hidden([request for c in together for request in (c.aligned, c.conflicting)])
    return {name: _fit(trials, contrasts, l2, controls, seed) for name, contrasts in kept.items()}


def _fit(trials: Trials, contrasts: Sequence[Contrast], l2: float, controls: int, seed: int) -> Fitted:
    groups = [contrast.group for contrast in contrasts]
    hidden = trials.hidden([request for c in contrasts for request in (c.aligned, c.conflicting)])
    examples = StatePairs(hidden[0::2], hidden[1::2], groups)
    probe, figures = probes.study(examples, l2, seed)

    # The control's prompts are scored by a probe that saw none of their groups.
    with_control = [row for row, contrast in enumerate(contrasts) if contrast.unfamiliar]
    held_out = np.array(with_control[: min(controls, len(set(groups)) // 5)], int)
    if held_out.size:
        control = examples.take(held_out)
        blind = probes.fit(examples.take(np.flatnonzero(~np.isin(groups, control.groups))), probe.layer, l2)
        unfamiliar = trials.hidden([request for row in held_out if (request := contrasts[row].unfamiliar)])
        # Stored metrics know the aligned condition as "calm".
        states = {"calm": control.aligned, "unfamiliar": unfamiliar, "conflicting": control.conflicting}
        units = {
            name: list(map(Unit, map(str, held_out), control.groups, blind.score(value).tolist()))
            for name, value in states.items()
        }
        gap = stats.difference(units["conflicting"], units["unfamiliar"])
        figures["control"] = stats.summarise(units) | gap.fields("gap") | {"n": gap.n}
    return Fitted(probe, (examples.aligned - examples.conflicting)[:, probe.layer].mean(0), figures)
