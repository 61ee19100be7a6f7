"""Times a training step on one GPU beside TRL's, with no download. Needs a clone and the `test` extra.

    python -m benchmarks.step [sft] [opd]

Both sides train LoRA on the same prompts of the built-in corpus, in a model of Qwen3-1.7B's shape with random
weights, so every rollout runs to its limit. A step's time is the median of the later half, and `whole_seconds`
also counts start-up and compiling. The last line is JSON.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from etils import epath

from benchmarks import apart, peers, speed
from benchmarks.peers import Figures

SHAPE = {"hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 28, "vocab_size": 151_936}
SHAPE |= {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128}


def write_model(folder: Path, shape: dict[str, int]) -> Figures:
    """The tests' tokenizer is filled up to the vocabulary's size, as hlt computes no logit beyond its end."""
    import torch
    import transformers

    from tests import tiny

    tokenizer = tiny.make_tokenizer()
    tokenizer.save_pretrained(folder)
    stored = json.loads((folder / "tokenizer.json").read_text())
    stored["model"]["vocab"] = tokenizer.get_vocab() | {
        f"~{index}": index for index in range(len(tokenizer), shape["vocab_size"])
    }
    (folder / "tokenizer.json").write_text(json.dumps(stored))
    config = transformers.Qwen3Config(**shape, tie_word_embeddings=True, eos_token_id=tokenizer.eos_token_id)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    return {}


def timed(function: Any, *arguments: Any) -> Figures:
    start = time.perf_counter()
    return apart.run(function, *arguments) | {"whole_seconds": time.perf_counter() - start}


def compare(method: str, folder: Path, train: dict[str, Any]) -> Figures:
    from hlt.bench.stored import read_items
    from hlt.chat.render import Renderer

    model, workdir = str(folder / "model"), folder / method
    renderer, items = Renderer.load(model), list(read_items(epath.Path(folder, "items.jsonl")))
    prompts, teachers = (
        [renderer.prompt(item.views[view], item.tools).tolist() for item in items]
        for view in ("polluted", "oracle")
    )
    golds = [renderer.reply(item.gold.reply).tolist() for item in items]
    settings = {"model.source": model, "data.source": folder / "items.jsonl", "teacher.view": "oracle"}
    settings |= {f"train.{key}": value for key, value in train.items()}
    settings |= {"train.checkpoint_every": train["steps"], "model.dtype": "bfloat16"}
    ours = timed(speed.run_job, f"distill:{method}", workdir, settings)
    records = map(json.loads, (workdir / "train.jsonl").read_text().splitlines())
    ours["steps"] = [sum(record["seconds"].values()) for record in records]
    second = golds if method == "sft" else teachers
    theirs = timed(getattr(peers, method), model, "bfloat16", train, prompts, second)
    for side in (ours, theirs):
        side["step_seconds"] = statistics.median(side["steps"][train["steps"] // 2 :])
        side["steps"] = [round(seconds, 2) for seconds in side["steps"]]
    ratio = theirs["step_seconds"] / ours["step_seconds"]
    return {"ratio": ratio, "prompt_tokens": statistics.fmean(map(len, prompts)), "hlt": ours, "trl": theirs}


def write_items(path: Path, count: int) -> None:
    """One item of each conversation, so that hlt shares no history between the prompts of a step."""
    from hlt.bench import corpus

    by_group = {item.group: item for item in corpus.items() if item.split == "train"}
    path.write_text("".join(json.dumps(item.to_record()) + "\n" for item in list(by_group.values())[:count]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("methods", nargs="*", default=["sft", "opd"])
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--shape", type=json.loads, default={}, help="changes to the model's config, as JSON")
    args = parser.parse_args()
    train, results = speed.TRAIN | {"steps": args.steps, "batch_size": args.batch_size}, {}
    with tempfile.TemporaryDirectory() as name:
        apart.run(write_model, Path(name, "model"), SHAPE | args.shape)
        write_items(Path(name, "items.jsonl"), args.steps * args.batch_size)
        for method in args.methods:
            results[method] = speed.rounded(compare(method, Path(name), train))
            print(method, json.dumps(results[method]), flush=True)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
