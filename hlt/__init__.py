"""History lies, tools: measure, train out and guard against history pollution.

The names below are the public Python API. Each is imported on first use, so that `import hlt` is quick.
"""

import importlib
from typing import Any

__version__ = "0.2.0"

_HOMES = {
    "load": "hlt.api",
    "run": "hlt.main",
    "check": "hlt.logs.check",
    "parse_action": "hlt.chat.actions",
    "Action": "hlt.chat.actions",
    "Call": "hlt.chat.messages",
    "Sampling": "hlt.policy.protocol",
    "UserError": "hlt.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hlt' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
