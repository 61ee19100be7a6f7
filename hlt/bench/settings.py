"""The settings of `bench` and `eval`, and of the items that other jobs read."""

import dataclasses

from hlt.logs.settings import LogSettings, Strictness
from hlt.policy.settings import ScoringJob
from hlt.settings import POSITIVE, JobSettings, setting


@dataclasses.dataclass(frozen=True)
class DataSettings(LogSettings):
    source: str = setting("builtin", "builtin, exam, bfcl, a log file or folder, or a `bench` workdir")
    split: str = setting("test", "a split's name, or all")
    limit: int = setting(0, "the most items to use, balanced over interventions; 0 uses all")


@dataclasses.dataclass(frozen=True)
class WriterSettings:
    views: str = setting("", "polluted, oracle or both: the views that a model writes in place of the rules")
    endpoint: str = setting("", "base URL of an OpenAI-compatible server")
    source: str = setting("", "its model name")
    api_key_env: str = setting("OPENAI_API_KEY", "the variable that holds its key")
    concurrency: int = setting(8, "requests at one time", POSITIVE)
    max_new_tokens: int = setting(1024, "of one reply", POSITIVE)


@dataclasses.dataclass(frozen=True)
class BenchSettings(Strictness):
    conversations: int = setting(0, "the most built-in conversations to use; 0 uses all")
    per_conversation: int = setting(5, "the most items from one conversation", POSITIVE)
    oracle: str = setting("trace", "the Oracle State's form: trace, summary or state")
    interventions: str = setting("", "comma-separated names; empty uses all")
    plugins: str = setting("", "comma-separated modules or .py files that define more interventions")
    corrections: str = setting("", "a file of rejected and corrected golds, as a report's browser saves it")
    workers: int = setting(
        1, "processes that build a log's items, which are the same for any number", POSITIVE
    )
    writer: WriterSettings = WriterSettings()


@dataclasses.dataclass(frozen=True)
class BenchJob(JobSettings):
    data: DataSettings = DataSettings(split="all")
    bench: BenchSettings = BenchSettings()


@dataclasses.dataclass(frozen=True)
class EvalJob(ScoringJob):
    data: DataSettings = DataSettings()
    bench: BenchSettings = BenchSettings()
    views: str = setting("original,polluted,oracle", "add `warned` for the Polluted view under a warning")
    warning: str = setting(
        "", "the text that `warned` adds to the system prompt; empty uses the built-in one"
    )
    warn_always: bool = setting(False, "add that text in every view")
