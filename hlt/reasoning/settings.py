"""The settings of `traces`."""

import dataclasses

from hlt.policy.protocol import Sampling
from hlt.policy.settings import ModelJob, ModelSettings
from hlt.settings import POSITIVE, Range, setting
from hlt.suites.bfcl import MULTI_TURN

_MARGIN = Range(1e-9, 1 - 1e-9, "a fraction, such as 0.1 for 10 points")
KEPT, DELETED, POLLUTED = "kept", "deleted", "polluted"
# Each arm's share of turns with their reasoning deleted.
DOSES = {KEPT: 0.0, "dose_20": 0.2, "early_deleted": 0.4, "dose_60": 0.6, "dose_80": 0.8, DELETED: 1.0}


@dataclasses.dataclass(frozen=True)
class TaskSettings:
    categories: tuple[str, ...] = setting(MULTI_TURN, "BFCL's")
    backends: tuple[str, ...] = setting((), "only tasks that use no other, such as TradingBot")
    limit: int = setting(200, "the most tasks, balanced over categories; 0 plays all")


@dataclasses.dataclass(frozen=True)
class Rules:
    max_steps: int = setting(20, "a turn with more calling steps ends the episode, as in BFCL", POSITIVE)
    stop_early: bool = setting(False, "end an episode at its first failed turn: the same success, for less")
    parallel: int = setting(16, "tasks played at once, each in all its arms", POSITIVE)


@dataclasses.dataclass(frozen=True)
class TracesJob(ModelJob):
    model: ModelSettings = ModelSettings(thinking=True, max_prompt_tokens=32768)
    sampling: Sampling = Sampling(max_new_tokens=4096)
    data: TaskSettings = TaskSettings()
    episodes: Rules = Rules()
    arms: tuple[str, ...] = setting((KEPT, "early_deleted", DELETED), "those to play", (*DOSES, POLLUTED))
    interventions: tuple[str, ...] = setting((), "those that the polluted arm may plant; empty allows all")
    seeds: int = setting(1, "how many, counting up from `seed`", POSITIVE)
    margin: float = setting(0.1, "the loss of success that the screen and the verdict tolerate", _MARGIN)
