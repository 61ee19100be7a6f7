"""Real weights through hlt and through transformers, on an exam item in the model's own template.

    python benchmarks/parity.py ibm-granite/granite-4.0-350m HuggingFaceTB/SmolLM3-3B

Both sides run in float32, one after the other. Prints a line of JSON for each model, and fails if the logits
or the greedy text differ. Needs the `test` extra.
"""

import argparse
import json
from typing import Any

import apart
import numpy as np

import hlt
from hlt.bench import exam
from hlt.chat.render import Renderer
from hlt.model.huggingface import find_folder
from hlt.policy.protocol import Request

NEW_TOKENS, TOLERANCE = 24, 2e-3
COMPARED = 256  # the last positions of the prompt, whose logits depend on all before them


def with_hlt(name: str, request: Request) -> dict[str, Any]:
    policy = hlt.load(name, dtype="float32", sampling=hlt.Sampling(NEW_TOKENS))
    prompt = policy.renderer.prompt(request.messages, request.tools)
    [(_, response)] = policy.respond([request])
    return {"prompt": prompt.tolist(), "logits": policy.logits(prompt)[-COMPARED:], "text": response.output}


def with_transformers(name: str, prompt: list[int]) -> dict[str, Any]:
    import torch
    import transformers

    renderer = Renderer.load(find_folder(name))
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    ids = torch.tensor([prompt])
    with torch.no_grad():
        logits = model(ids, use_cache=False, logits_to_keep=COMPARED).logits[0].numpy()
    tokens = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        eos_token_id=list(renderer.stop_ids),
    )
    return {"logits": logits, "text": renderer.decode(tokens[0, len(prompt) :].tolist())}


def agrees(name: str, request: Request) -> bool:
    ours = apart.run(with_hlt, name, request)
    theirs = apart.run(with_transformers, name, ours["prompt"])
    error = float(np.abs(ours["logits"] - theirs["logits"]).max())
    figures = {"model": name, "prompt_tokens": len(ours["prompt"]), "largest_difference": error}
    for label, side in (("hlt", ours), ("transformers", theirs)):
        figures |= {f"{label}_text": side["text"], f"{label}_peak_gib": round(side["peak_gib"], 1)}
    print(json.dumps(figures), flush=True)
    return error < TOLERANCE and ours["text"] == theirs["text"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", help="hub names or folders")
    item = next(item for item in exam.items("exam:a") if item.gold.calls)
    results = [
        agrees(name, Request(item.views["polluted"], item.tools)) for name in parser.parse_args().models
    ]
    raise SystemExit(not all(results))
