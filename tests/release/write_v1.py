"""Writes v1.zip beside this file, with the first release: run it from a checkout of 6e932a8.

    cd CHECKOUT && PYTHONPATH=. python PATH/TO/write_v1.py

It holds a tiny random model, items, a training workdir of each method cut back to its first step, a guard, half of
an evaluation, and in `expected.json` what that release went on to compute from them.
"""

import json
import shutil
import tempfile
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import hlt
from hlt.runtime import checkpoints
from tests.runs import SMALL_GUARD, losses, write_items

TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool.function | tojson }}{% endfor %}"
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
    "<end>{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
)
SHARED = {"data.source": "items", "sampling.max_new_tokens": 8}
TRAINING = {"steps": 3, "batch_size": 2, "rollouts": 2, "max_new_tokens": 8, "lora_rank": 2}
TRAINING |= {"learning_rate": 0.05, "cut_below": 0.002, "validation_items": 0, "checkpoint_every": 1}


def write_model(folder):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({character: index for index, character in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<system>", "<user>", "<assistant>", "<tool>", "<end>"])
    backend.add_tokens(["<tool_call>", "</tool_call>"])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<end>", chat_template=TEMPLATE
    )
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.LlamaConfig(
        **sizes, num_hidden_layers=2, vocab_size=264, eos_token_id=tokenizer.eos_token_id, bos_token_id=None
    )
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config)
    for name, weight in model.named_parameters():
        weight.data.normal_(1.0 if "norm" in name else 0.0, 0.3)
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def outputs(workdir):
    records = map(json.loads, (workdir / "predictions.jsonl").read_bytes().splitlines())
    return {record["key"]: record["output"] for record in records}


def keep_lines(path, count):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:count]))


def write(root):
    write_model(root / "model")
    (root / "items").mkdir()
    write_items(root / "items")
    checkpoints._RECENT = 3
    runs = {}

    def run(config, name, settings):
        settings = SHARED | {"model.source": "model"} | settings
        paths = {key: root / value for key, value in settings.items() if key.endswith((".source", ".guard"))}
        hlt.run(config, root / name, settings | paths)
        runs[name] = {"config": config, "settings": settings}
        runs[name] |= (
            {"outputs": outputs(root / name)} if config == "eval" else {"losses": losses(root / name)}
        )

    for method in ("opd", "offpolicy", "seqkd", "sft"):
        training = {f"train.{key}": value for key, value in TRAINING.items()}
        run(f"distill:{method}", method, training)
        run("eval", f"{method}-eval", {"model.source": method})
        keep_lines(root / method / "train.jsonl", 1)
        (root / method / "metrics.json").unlink()
        for folder in ("checkpoints/2", "checkpoints/3", "tensorboard", f"../{method}-eval"):
            shutil.rmtree(root / method / folder)
    run("guard:history", "guard", SMALL_GUARD | {"search.strengths": 8, "stop_after": "search"})
    run("eval", "guarded-eval", {"model.guard": "guard"})
    shutil.rmtree(root / "guarded-eval")
    run("eval", "eval", {})
    keep_lines(root / "eval/predictions.jsonl", 3)
    (root / "eval/metrics.json").unlink()
    (root / "expected.json").write_text(json.dumps(runs, indent=1))

    for path in [path for path in root.rglob("*") if path.is_file()]:
        if path.name in ("report.html", ".lock"):
            path.unlink()
        else:
            path.write_bytes(path.read_bytes().replace(bytes(root), b"@ROOT@"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        shutil.make_archive(Path(__file__).with_name("v1"), "zip", scratch)
