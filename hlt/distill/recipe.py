"""The settings of a training run. Their meanings and defaults are in `hlt.defaults.train`."""

import dataclasses
import math

from hlt.errors import UserError, unknown

_CHOICES = {
    "tokens": ("student", "teacher", "gold"),
    "loss": ("forward_kl", "reverse_kl", "cross_entropy"),
    "batching": ("auto", "conversations", "alternating"),
    "validation_mean": ("harmonic", "arithmetic"),
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    tokens: str
    loss: str
    top_k: int
    steps: int
    batch_size: int
    accumulate: int
    cpu_pass_tokens: int
    rollouts: int
    temperature: float
    cut_below: float
    gold_weight: float
    max_new_tokens: int
    learning_rate: float
    warmup: float
    weight_decay: float
    clip_norm: float
    lora_rank: int
    lora_scale: float
    lora_layers: float
    remat: bool
    checkpoint_every: int
    validate_every: int
    validation_items: int
    batching: str
    original_share: float
    reply_weight: float
    balance: bool
    call_margin: float
    validation_mean: str
    seed: int = 0

    def __post_init__(self) -> None:
        for key, choices in _CHOICES.items():
            if getattr(self, key) not in choices:
                raise unknown(f"train.{key}", getattr(self, key), choices)
        if self.batch_size % self.accumulate:
            raise UserError(
                f"train.accumulate={self.accumulate} must divide train.batch_size={self.batch_size}."
            )
        if (self.tokens, self.loss) == ("student", "cross_entropy"):
            raise UserError("The student's own tokens are no target. Change train.loss or train.tokens.")

    @property
    def soft_targets(self) -> bool:
        return self.loss != "cross_entropy"

    @property
    def adds_gold(self) -> bool:
        return self.tokens == "student" and self.gold_weight > 0

    @property
    def needs_teacher(self) -> bool:
        return self.tokens == "teacher" or self.soft_targets

    def frozen_layers(self, layers: int) -> int:
        return layers - math.ceil(layers * self.lora_layers) if self.lora_rank else 0
