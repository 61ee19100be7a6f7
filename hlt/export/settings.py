"""The settings of `export`."""

import dataclasses

from hlt.bench.settings import BenchJob, DataSettings
from hlt.policy.settings import MeshSettings
from hlt.settings import JobSettings, setting


@dataclasses.dataclass(frozen=True)
class ExportedModel:
    source: str = setting("", "a training workdir")
    dtype: str = setting("float32", "bfloat16 rounds away part of a small update", ("float32", "bfloat16"))


@dataclasses.dataclass(frozen=True)
class ExportJob(JobSettings):
    model: ExportedModel = ExportedModel()
    mesh: MeshSettings = MeshSettings()
    checkpoint: str = setting("", "best, last or a step; empty is the best of a run that has finished")


@dataclasses.dataclass(frozen=True)
class ExportDataJob(BenchJob):
    data: DataSettings = DataSettings(split="train")
