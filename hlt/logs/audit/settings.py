"""The settings of `audit`."""

import dataclasses

from hlt.bench.settings import LogSettings, Strictness
from hlt.policy.settings import ModelJob, ModelSettings
from hlt.settings import setting


@dataclasses.dataclass(frozen=True)
class AuditData(LogSettings):
    limit: int = setting(0, "the most findings to replay; 0 replays all")


@dataclasses.dataclass(frozen=True)
class AuditJob(ModelJob):
    model: ModelSettings = ModelSettings(source="")  # With no model, nothing is replayed.
    data: AuditData = AuditData()
    bench: Strictness = Strictness()
