"""The settings of a training run, and of the jobs around it."""

import dataclasses
import math

from hlt.bench.settings import BenchSettings, DataSettings
from hlt.errors import UserError
from hlt.policy.protocol import Sampling
from hlt.policy.settings import ModelJob, ModelSettings
from hlt.settings import POSITIVE, POSITIVE_SHARE, SHARE, setting

# A method is a choice of whose tokens are trained on, and of the loss on them.
METHODS = {
    "sft": {"tokens": "gold", "loss": "cross_entropy"},
    "seqkd": {"tokens": "teacher", "loss": "cross_entropy"},
    "offpolicy": {"tokens": "teacher", "loss": "forward_kl"},
    "opd": {"tokens": "student", "loss": "forward_kl"},
}


@dataclasses.dataclass(frozen=True)
class TeacherSettings:
    source: str = setting("", "as model.source; empty is the student at its starting weights")
    view: str = setting("hinted", "what the teacher sees: hinted, oracle or original")


@dataclasses.dataclass(frozen=True)
class Recipe:
    tokens: str = setting(
        "gold",
        "whose completions are trained on; both is student and teacher",
        ("gold", "teacher", "student", "both"),
    )
    loss: str = setting("cross_entropy", "cross_entropy, or a name in losses.DIVERGENCES, such as forward_kl")
    top_k: int = setting(0, "the KL covers both models' top k tokens and one tail bucket; 0 is exact")
    steps: int = setting(160, "updates of the weights", POSITIVE)
    batch_size: int = setting(24, "items in a step, over all devices", POSITIVE)
    original_share: float = setting(
        0.15, "of the conversations, which the student sees in the Original view", SHARE
    )
    reply_weight: float = setting(0.1, "of a reply's tokens, which are mostly style")
    decision_weight: float = setting(2.0, "of the choice between a call and a reply, against a call's token")
    accumulate: int = setting(1, "passes that a step is split into, to save memory", POSITIVE)
    cpu_pass_tokens: int = setting(4096, "on a CPU, a pass with more tokens is split again; 0 for no limit")
    rollouts: int = setting(4, "samples of the student for each item", POSITIVE)
    temperature: float = setting(1.0, "of those samples")
    cut_below: float = setting(
        1e-4, "a sample counts up to a token that the teacher finds less likely", SHARE
    )
    gold_weight: float = setting(
        1.0, "of the gold, against an item's samples; at 0 the teacher sets the first token"
    )
    max_new_tokens: int = setting(128, "of a sample", POSITIVE)
    learning_rate: float = setting(2.5e-4, "at its peak", POSITIVE)
    warmup: float = setting(0.1, "share of the steps; cosine decay to a tenth follows", SHARE)
    weight_decay: float = setting(0.0, "decoupled, as in AdamW")
    clip_norm: float = setting(1.0, "the largest norm of a gradient", POSITIVE)
    lora_rank: int = setting(64, "0 trains every weight, with AdamW in place of Muon")
    lora_scale: float = setting(2.0, "of LoRA's update", POSITIVE)
    lora_layers: float = setting(0.75, "share of the layers that get LoRA, from the top", POSITIVE_SHARE)
    remat: bool = setting(False, "recompute each layer in the backward pass, to save memory")
    checkpoint_every: int = setting(8, "steps", POSITIVE)
    validate_every: int = setting(0, "0 validates only before the first step and after the last")
    validation_items: int = setting(160, "which set the threshold and check the teacher; 0 turns both off")

    def __post_init__(self) -> None:
        if self.batch_size % self.accumulate:
            raise UserError(
                f"train.accumulate={self.accumulate} must divide train.batch_size={self.batch_size}."
            )
        if self.is_on_policy and not self.soft_targets:
            raise UserError("The student's own tokens are no target. Change train.loss or train.tokens.")

    @property
    def is_on_policy(self) -> bool:
        return self.tokens in ("student", "both")

    @property
    def soft_targets(self) -> bool:
        return self.loss != "cross_entropy"

    @property
    def adds_gold(self) -> bool:
        return self.is_on_policy and self.gold_weight > 0

    @property
    def needs_teacher(self) -> bool:
        return self.tokens == "teacher" or self.soft_targets

    def frozen_layers(self, layers: int) -> int:
        return layers - math.ceil(layers * self.lora_layers) if self.lora_rank else 0


@dataclasses.dataclass(frozen=True)
class DistillJob(ModelJob):
    teacher: TeacherSettings = TeacherSettings()
    data: DataSettings = DataSettings(split="train")
    bench: BenchSettings = BenchSettings()
    train: Recipe = Recipe()


@dataclasses.dataclass(frozen=True)
class DemoJob(DistillJob):
    data: DataSettings = DataSettings(limit=72)  # This is what is scored. Training takes the `train` split.
    exam: str = setting("exam:b", "what is scored in place of the built-in test split; empty scores that")
    model: ModelSettings = ModelSettings(batch_size=32)  # A CPU decodes so many as fast as a few.
    sampling: Sampling = Sampling(max_new_tokens=96)
    train: Recipe = Recipe(steps=32, learning_rate=4e-4, validation_items=64)


@dataclasses.dataclass(frozen=True)
class ReplicateJob(DistillJob):
    table: dict = dataclasses.field(default_factory=dict, metadata={"help": "the rows", "allowed": ()})
    data: DataSettings = DataSettings()  # This is what is scored. Training takes the `train` split.
    sampling: Sampling = Sampling(max_new_tokens=128)
    rows: tuple[str, ...] = setting((), "those to run; empty runs all that are not optional")
    equal_compute: bool = setting(True, "slower methods get fewer than train.steps; False gives all as many")
    against: tuple[str, ...] = setting(("opd", "sft_original"), "rows that the others are also paired with")
    exam: str = setting("exam:test", "every row is also scored on this; empty skips it")
    views: str = setting("original,polluted", "those that are scored")


@dataclasses.dataclass(frozen=True)
class PlanJob(DistillJob):
    topology: str = setting("v5e-8", "a TPU slice, as Cloud TPU names it")
