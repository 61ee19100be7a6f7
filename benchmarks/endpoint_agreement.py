"""How often a served model and the local sampler take the same action, for the same weights, greedily.

transformers serve ibm-granite/granite-4.0-350m --host 127.0.0.1 --port 8000 --dtype float32
python benchmarks/endpoint_agreement.py --endpoint http://127.0.0.1:8000/v1 --workdir runs/agreement
"""

import argparse
import sys

from etils import epath

from hlt import defaults
from hlt.bench.items import VIEWS
from hlt.bench.job import load_items
from hlt.bench.select import select
from hlt.chat.actions import Action
from hlt.common import open_policy
from hlt.errors import UserError
from hlt.policy.protocol import Request, Response
from hlt.suites import loop, scoring, stats


def same_action(a: Action | None, b: Action | None) -> bool:
    """The same calls, or the same reply word for word. Text beside a call is not part of the action."""
    if a is None or b is None or a.kind != b.kind:
        return False
    return scoring.calls_equal(a.calls, b.calls) if a.kind == "call" else a.text == b.text


def main(arguments: argparse.Namespace) -> None:
    config = defaults.job(
        "agreement",
        model=defaults.model() | {"source": arguments.model, "dtype": "float32", "concurrency": 1},
        mesh=defaults.mesh(),
        sampling=defaults.sampling(arguments.max_new_tokens),
        data=defaults.data("test"),
        bench=defaults.bench(),
    )
    workdir = epath.Path(arguments.workdir)
    items = select(load_items(config, workdir), "test", arguments.prompts, config.seed)
    requests = {item.id: Request(item.views[VIEWS[i % 3]], item.tools) for i, item in enumerate(items)}

    def responses(endpoint: str) -> dict[str, Response]:
        config.model.endpoint = endpoint
        side = "served" if endpoint else "local"
        path = workdir / f"{side}-{loop.digest([arguments.model, arguments.max_new_tokens, endpoint])}.jsonl"
        return loop.predict(loop.LazyPolicy(lambda: open_policy(config)), requests, path, side)

    served, local = responses(arguments.endpoint), responses("")
    agrees = {key: same_action(local[key].action, served[key].action) for key in requests}
    for key in requests:
        if not agrees[key]:
            print(key, *(repr(side[key].error or side[key].output) for side in (local, served)), sep="\n  ")
    low, high = stats.estimate(stats.Unit(item.id, item.group, agrees[item.id]) for item in items).interval
    equally_long = sum(local[key].prompt_tokens == served[key].prompt_tokens for key in requests)
    print(f"Same action: {sum(agrees.values())} of {len(agrees)} (95% interval {low:.1%} to {high:.1%})")
    print(f"Same number of prompt tokens: {equally_long} of {len(agrees)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--endpoint", required=True, help="base URL of the server")
    parser.add_argument("--workdir", required=True, help="holds both sides' predictions; a rerun resumes")
    parser.add_argument("--model", default=defaults.model()["source"])
    parser.add_argument("--prompts", type=int, default=40)
    parser.add_argument("--max-new-tokens", type=int, default=96)
    try:
        main(parser.parse_args())
    except UserError as error:
        sys.exit(str(error))
