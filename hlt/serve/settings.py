"""The settings of `serve`."""

import dataclasses

from hlt.policy.protocol import Sampling
from hlt.policy.settings import ModelJob
from hlt.settings import POSITIVE, Range, setting

LOOPBACK = "127.0.0.1"
KEY_VARIABLE = "HLT_SERVE_KEY"


@dataclasses.dataclass(frozen=True)
class ServeJob(ModelJob):
    sampling: Sampling = Sampling(1024)  # For what a request leaves out. No request gets more tokens.
    host: str = setting(LOOPBACK, f"any other address needs a key in ${KEY_VARIABLE}")
    port: int = setting(8000, "0 takes a free one", Range(0, 65535, "a port, from 0 to 65535"))
    max_requests: int = setting(64, "requests in progress; one more gets status 429", POSITIVE)
    check: bool = setting(False, "check each action, and ask once more for one that is flagged")
    failure_patterns: str = setting("", "for `check`, as the audit's data.failure_patterns")
    read_only_tools: str = setting("", "for `check`, as the audit's data.read_only_tools")
