"""The job of any suite that needs no wiring of its own: `hlt/suites/<job>.py`."""

from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hlt import common
from hlt.suites import loop, runner

FREE_KEYS = ("rescore", "data.limit")


def run(config: ConfigDict, workdir: epath.Path) -> dict[str, Any]:
    suite = runner.find(config.job)
    assert suite and suite.cases
    policy = common.lazy_policy(config, workdir)
    return runner.run(suite, policy, suite.cases(config), workdir / loop.PREDICTIONS_FILE).metrics
