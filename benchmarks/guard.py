"""What a guard adds to the time of one call, from its prompt to its last token.

    python benchmarks/guard.py runs/guard

Guarded and plain calls take turns on the same BFCL queries, one at a time and with nothing cached. A first
round compiles the programs. The last line is JSON: for each configuration, the ratio of the total times less one.
"""

import argparse
import json
import time

import numpy as np
from scipy import stats

import hlt
from hlt.escape.guard import file
from hlt.escape.guard.policy import guarded
from hlt.escape.queries import from_bfcl
from hlt.escape.settings import QuerySettings
from hlt.escape.sources import Pool
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Request
from hlt.runtime import caches


def seconds(policy: LocalPolicy, request: Request, clock: str) -> float:
    policy.recent.clear()
    start = getattr(time, clock)()
    policy.act(request.messages, request.tools)
    return getattr(time, clock)() - start


def overhead(plain: np.ndarray, with_guard: np.ndarray) -> float:
    return with_guard.sum() / plain.sum() - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("guard", help="a guard file or workdir")
    parser.add_argument("--queries", type=int, default=20)
    parser.add_argument("--configurations", default="C1,swap")
    parser.add_argument("--clock", choices=("perf_counter", "process_time"), default="perf_counter")
    args = parser.parse_args()
    caches.share_one_heap()
    caches.keep_freed_memory()
    plain = hlt.load(file.load(args.guard).model, sampling=hlt.Sampling(96))
    policies, figures = (plain, guarded(plain, args.guard)), {}
    cases = [case for own in Pool(from_bfcl(), QuerySettings(), 0).take("test", args.queries) for case in own]
    for name in args.configurations.split(","):
        requests = [case.request for case in cases if case.condition == name]
        for _ in range(2):
            times = np.array(
                [[seconds(policy, request, args.clock) for policy in policies] for request in requests]
            ).T
        interval = stats.bootstrap(times, overhead, paired=True, method="percentile").confidence_interval
        figures[name] = {
            "overhead": round(overhead(*times), 3),
            "interval": np.round(interval, 3).tolist(),
            "plain_seconds": round(times[0].mean(), 2),
        }
    print(json.dumps(figures | {"queries": args.queries, "clock": args.clock}))


if __name__ == "__main__":
    main()
