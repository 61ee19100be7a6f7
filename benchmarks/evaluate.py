"""Greedy decoding of three views on a CPU, through batched `transformers.generate` and through hlt.

    python benchmarks/evaluate.py

Both sides get the same distinct prompts in float32, 16 at a time; those of transformers are sorted by length, so
that it pads little. Loading the weights is not timed. hlt's time includes compiling whatever its disk cache
lacks, which is also reported apart. Needs the `test` extra. The last line is JSON.
"""

import argparse
import json
import time
from typing import Any

import apart

import hlt
from hlt import defaults
from hlt.bench import corpus
from hlt.bench.select import select
from hlt.policy.protocol import Request

BATCH = 16


def time_hlt(source: str, requests: list[Request], max_new_tokens: int) -> dict[str, Any]:
    import jax

    from hlt.runtime import caches

    caches.share_one_heap()
    caches.keep_freed_memory()
    policy = hlt.load(source, dtype="float32", sampling=hlt.Sampling(max_new_tokens), batch_size=BATCH)
    compiling = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiling.append(seconds * event.startswith("/jax/core/compile"))
    )
    start = time.perf_counter()
    actions = {index: response.action for index, response in policy.respond(requests)}
    return {"seconds": time.perf_counter() - start, "compile_seconds": sum(compiling), "actions": actions}


def time_transformers(source: str, requests: list[Request], max_new_tokens: int) -> dict[str, Any]:
    import torch
    import transformers

    from hlt.chat.render import Renderer
    from hlt.model.huggingface import find_folder

    renderer = Renderer.load(find_folder(source))
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    start, actions = time.perf_counter(), {}
    prompts = [renderer.prompt(request.messages, request.tools).tolist() for request in requests]
    order = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
    for batch in (order[at : at + BATCH] for at in range(0, len(order), BATCH)):
        inputs = renderer.tokenizer.pad(
            {"input_ids": [prompts[index] for index in batch]}, padding_side="left", return_tensors="pt"
        )
        stops = list(renderer.stop_ids)
        outputs = model.generate(
            **inputs,
            max_new_tokens=max_new_tokens,
            do_sample=False,
            eos_token_id=stops,
            pad_token_id=stops[0],
        )
        for index, tokens in zip(batch, outputs[:, inputs["input_ids"].shape[1] :].tolist(), strict=True):
            actions[index] = hlt.parse_action(renderer.decode(tokens), truncated=tokens[-1] not in stops)
    return {"seconds": time.perf_counter() - start, "actions": actions}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default=defaults.model()["source"])
    parser.add_argument("--items", type=int, default=16)
    parser.add_argument("--max-new-tokens", type=int, default=defaults.sampling()["max_new_tokens"])
    args = parser.parse_args()
    items = select(corpus.items(), "test", args.items)
    requests = list(
        {repr(view): Request(view, item.tools) for item in items for view in item.views.values()}.values()
    )
    ours, theirs = (
        apart.run(side, args.model, requests, args.max_new_tokens) for side in (time_hlt, time_transformers)
    )
    different = [index for index, action in ours["actions"].items() if action != theirs["actions"][index]]
    for index in different:
        print(f"Prompt {index}:", ours["actions"][index], theirs["actions"][index], sep="\n  ")
    figures = {"speedup": theirs["seconds"] / ours["seconds"], "compile_seconds": ours["compile_seconds"]}
    for name, side in (("transformers", theirs), ("hlt", ours)):
        figures |= {f"{name}_{key}": side[key] for key in ("seconds", "peak_gib")}
    counts = {"items": len(items), "prompts": len(requests), "same_actions": len(requests) - len(different)}
    print(json.dumps({name: round(value, 2) for name, value in figures.items()} | counts))


if __name__ == "__main__":
    main()
