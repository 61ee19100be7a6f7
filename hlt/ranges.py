"""The range of every number in a config, checked before a job begins."""

import dataclasses
import math
from typing import Any

from hlt.errors import UserError

_LARGEST = 2**31 - 1  # Counts become 32-bit integers in JAX.


@dataclasses.dataclass(frozen=True)
class _Range:
    lowest: float
    highest: float
    wanted: str

    def holds(self, value: float) -> bool:
        return self.lowest <= value <= self.highest  # NaN fails this.


_ANY = _Range(-_LARGEST, _LARGEST, "a finite number")
_NOT_NEGATIVE = _Range(0, _LARGEST, f"0 or more, up to {_LARGEST}")
_POSITIVE = _Range(math.ulp(0), _LARGEST, f"a number above 0, up to {_LARGEST}")
_SHARE = _Range(0, 1, "a share, from 0 to 1")
_POSITIVE_SHARE = _Range(math.ulp(0), 1, "a share above 0, up to 1")
_SEED = _Range(-(2**63), 2**63 - 1, "a number that fits in 64 bits")

# By the last part of a key, or else by its first. A number that is not listed must not be negative.
_RANGES = {
    _POSITIVE: """accumulate batch_size checkpoint_every clip_norm concurrency conversations l2 learning_rate
        learning_rates lora_scale max_new_tokens max_steps min_tools parallel per_conversation rollouts samples
        seeds steps timeout workers""",
    _SHARE: "cut_below margin original_share thresholds warmup",
    _POSITIVE_SHARE: "lora_layers top_p",
    _ANY: "call_margin mesh strengths vector_scales",  # The mesh's sizes are checked against the devices.
    _Range(-1, 1, "a share, or -1 to take `margin`"): "margins",
    _SEED: "seed",
}
_BY_NAME = {name: allowed for allowed, names in _RANGES.items() for name in names.split()}


def check_ranges(settings: dict[str, Any]) -> None:
    """`settings` is a config as dotted keys."""
    sections = {key.partition(".")[0] for key in settings}
    for key, value in settings.items():
        allowed = _BY_NAME.get(key.rpartition(".")[2]) or _BY_NAME.get(key.partition(".")[0], _NOT_NEGATIVE)
        if key == "seed" and sections & {"train", "probe"}:  # It goes to JAX, or to NumPy.
            allowed = (
                _NOT_NEGATIVE
                if "probe" in sections
                else _Range(-_LARGEST, _LARGEST, "one that fits in 32 bits")
            )
        for number in value if isinstance(value, tuple | list) else [value]:
            if type(number) in (int, float) and not allowed.holds(number):
                raise UserError(f"{key} is {number}. Give {allowed.wanted}.")
