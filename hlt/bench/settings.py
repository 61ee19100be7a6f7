"""The settings of `bench` and `eval`, and of the logs and items that other jobs read."""

import dataclasses

from hlt.policy.settings import ScoringJob
from hlt.settings import POSITIVE, SHARE, JobSettings, setting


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
class DataSettings(LogSettings):
    source: str = setting("builtin", "builtin, exam, bfcl, a log or folder of logs, items or a workdir")
    split: str = setting("test", "a split's name, or all")
    limit: int = setting(0, "the most items to use, balanced over interventions; 0 uses all")


@dataclasses.dataclass(frozen=True)
class BenchSettings(Strictness):
    conversations: int = setting(0, "the most built-in conversations to use; 0 uses all")
    per_conversation: int = setting(
        5, "the most items from one conversation, except a built-in one for training", POSITIVE
    )
    test_share: float = setting(0.0, "of a log's tasks; 0 takes what the gate needs, from 0.2 to 0.5", SHARE)
    validation_share: float = setting(0.1, "of a log's tasks; the rest are for training", SHARE)
    interventions: str = setting("", "comma-separated names; empty uses all")
    plugins: str = setting("", "comma-separated modules or .py files that define more interventions")
    corrections: str = setting("", "a file of rejected and corrected golds, as a report's browser saves it")
    workers: int = setting(1, "processes that build a log's items; any number gives the same", POSITIVE)


@dataclasses.dataclass(frozen=True)
class BenchJob(JobSettings):
    data: DataSettings = DataSettings(split="all")
    bench: BenchSettings = BenchSettings()


@dataclasses.dataclass(frozen=True)
class EvalJob(ScoringJob):
    data: DataSettings = DataSettings()
    bench: BenchSettings = BenchSettings()
    views: str = setting("original,polluted,oracle", "also `control`, and `warned` (Polluted and a warning)")
    warning: str = setting("", "what `warned` adds to the system prompt; empty uses the built-in text")
    warn_always: bool = setting(False, "add that text in every view")
