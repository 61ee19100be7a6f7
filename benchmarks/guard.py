"""What an open guard adds to the time of a batch: the probe, finding the spans, and the bias in every step.

    python benchmarks/guard.py

Guarded and plain runs take turns, on the same BFCL queries and for the same number of tokens. The probe's weights
are random, as they do not affect the time. The last line is JSON.
"""

import argparse
import copy
import dataclasses
import itertools
import json
import statistics
import time

import numpy as np
from scipy import stats

import hlt
from hlt import defaults
from hlt.escape.guard import bias as rules
from hlt.escape.guard.file import Guard
from hlt.escape.guard.policy import with_bias
from hlt.escape.guard.probes import Probe
from hlt.escape.queries import from_bfcl
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Request
from hlt.runtime import caches


def seconds(policy: LocalPolicy, requests: list[Request]) -> float:
    policy.recent.clear()
    start = time.perf_counter()
    tokens = [response.completion_tokens for _, response in policy.respond(requests)]
    assert tokens == [policy.sampling.max_new_tokens] * len(requests)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default=defaults.model()["source"])
    for name, default in {"queries": 4, "tokens": 32, "repeats": 15}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    args = parser.parse_args()
    caches.share_one_heap()
    caches.keep_freed_memory()
    policy = hlt.load(args.model, sampling=hlt.Sampling(args.tokens))
    endless = copy.copy(policy.renderer)
    endless.stop_ids = ()
    plain, arch = dataclasses.replace(policy, renderer=endless), policy.model.architecture
    probes = {"probe": Probe(arch.layers // 2, tuple(np.random.default_rng(0).random(arch.width)), 0.0)}
    layers = rules.place("near", arch.layers // 2, arch.layers, arch.attention_layers)
    bias = rules.on_tools(2.0, layers, layers)
    guarded = with_bias(plain, bias, Guard(args.model, "", probes, threshold=-1.0, bias=bias))
    requests = [Request(query.messages, query.tools) for query in itertools.islice(from_bfcl(), args.queries)]

    _, *pairs = [(seconds(plain, requests), seconds(guarded, requests)) for _ in range(1 + args.repeats)]
    added = [with_it / without - 1 for without, with_it in pairs]
    least, most = stats.quantile_test(added).confidence_interval(0.95)  # of the median; needs 6 repeats
    figures = {"overhead": statistics.median(added), "overhead_low": least, "overhead_high": most}
    figures["plain_seconds"] = statistics.median(without for without, _ in pairs)
    print(json.dumps({name: round(value, 3) for name, value in figures.items()} | vars(args)))


if __name__ == "__main__":
    main()
