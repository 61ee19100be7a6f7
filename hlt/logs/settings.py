"""The settings for reading logs, and those of `audit`."""

import dataclasses

from hlt.policy.settings import ModelJob, ModelSettings
from hlt.settings import setting


@dataclasses.dataclass(frozen=True)
class LogSettings:
    source: str = setting("", "a log file or folder")
    tools: str = setting("", "a file of tool schemas, for logs that hold none")
    failure_patterns: str = setting("", "comma-separated regular expressions that mark a result as a failure")
    read_only_tools: str = setting("", "comma-separated tools that change nothing; * stands for any text")


@dataclasses.dataclass(frozen=True)
class Strictness:
    strict: bool = setting(False, "stop at a log's first bad record, instead of counting it")


@dataclasses.dataclass(frozen=True)
class AuditData(LogSettings):
    limit: int = setting(0, "the most findings to replay; 0 replays all")


@dataclasses.dataclass(frozen=True)
class AuditJob(ModelJob):
    model: ModelSettings = ModelSettings(source="")  # With no model, nothing is replayed.
    data: AuditData = AuditData()
    bench: Strictness = Strictness()
