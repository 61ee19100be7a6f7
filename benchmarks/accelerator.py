"""All that a few minutes on one GPU or TPU can show, with no download. Needs a clone and the `test` extra.

    python benchmarks/accelerator.py

It runs the kernel tests, times attention beside cuDNN or Splash, times a distillation step of a random Qwen3-1.7B
on prompts of 4,000 tokens beside TRL (on a GPU), and runs a little of `distill`, `eval` and `guard`. Each stage is
a process with a share of the time, so one that fails or overruns costs only itself. The last line is JSON.

On a CPU, `--small --minutes 30` runs the same stages at toy sizes, to check this script.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import distill_step
import numpy as np

ROOT = Path(__file__).parent.parent
KERNELS = {"gpu": "cudnn", "tpu": "pallas", "cpu": "xla"}
SHARES = {
    "kernel_tests": 3,
    "attention": 2,
    "model": 1,
    "hlt_step": 4,
    "trl_step": 2,
    "jobs": 4,
}  # of the time
QWEN3 = {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128, "tie_word_embeddings": True}
FULL = {"hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 28, "vocab_size": 151_936}
SMALL = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 1024}
STEPS = 3


def kernel_tests(args: argparse.Namespace) -> dict[str, Any]:
    import pytest

    os.environ.update(JAX_PLATFORMS="", XLA_FLAGS="")  # The tests would otherwise keep to the CPU.
    chosen = ["-q", "-k", args.attention, str(ROOT / "tests/attention/test_backends.py")]
    return {"passed": pytest.main(chosen) == 0}


def attention(args: argparse.Namespace) -> dict[str, Any]:
    command = [
        sys.executable,
        str(ROOT / "benchmarks/attention.py"),
        f"--tokens={256 if args.small else 8192}",
    ]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def model(args: argparse.Namespace) -> dict[str, Any]:
    """Writes a random Qwen3, whose tokenizer has one word for each id."""
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    config = transformers.Qwen3Config(**QWEN3, **(SMALL if args.small else FULL), eos_token_id=0)
    with torch.device("cuda" if args.platform == "gpu" else "cpu"):
        weights = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    weights.save_pretrained(args.folder / "qwen3")
    words = Tokenizer(models.WordLevel({f"<{number}>": number for number in range(config.vocab_size)}, "<0>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<0>", pad_token="<0>")
    tokenizer.save_pretrained(args.folder / "qwen3")
    return {"parameters": weights.num_parameters()}


def _workload(args: argparse.Namespace) -> tuple[distill_step.Setup, list[distill_step.Pair]]:
    on_cpu, length = args.platform == "cpu", 200 if args.small else 4000
    dtype = "float32" if on_cpu else "bfloat16"
    setup = distill_step.Setup(str(args.folder / "qwen3"), dtype, on_cpu, True, args.attention)
    prompts = np.random.default_rng(0).integers(1, 1000, (STEPS + 1, length)).tolist()
    return setup, [(prompt, prompt[length // 4 :]) for prompt in prompts]


def hlt_step(args: argparse.Namespace) -> dict[str, Any]:
    return distill_step.time_hlt(*_workload(args), shared=0, items=1, steps=STEPS, rollouts=[])


def trl_step(args: argparse.Namespace) -> dict[str, Any]:
    if args.platform == "tpu":
        return {"skipped": "TRL needs a GPU."}
    return {"steps": distill_step.time_trl(*_workload(args), items=1, steps=STEPS)["steps"]}


def jobs(args: argparse.Namespace) -> dict[str, Any]:
    sys.path.insert(0, str(ROOT))
    import hlt
    from tests import runs, tiny

    shared = {
        "model.source": tiny.make_model(args.folder / "tiny", head_dim=128),
        "model.attention": args.attention,
        "data.source": runs.write_items(args.folder),
        "sampling.max_new_tokens": 8,
    }
    training = {
        "train.steps": STEPS,
        "train.batch_size": 2,
        "train.max_new_tokens": 8,
        "train.validation_items": 0,
    }
    seconds = {}
    for job, settings in {"distill:opd": training, "eval": {}, "guard:history": runs.SMALL_GUARD}.items():
        start = time.perf_counter()
        hlt.run(job, args.folder / job.partition(":")[0], shared | settings)
        seconds[job] = round(time.perf_counter() - start, 1)
    return seconds


def run_apart(stage: str, options: list[str], folder: str, seconds: float) -> dict[str, Any]:
    command = [sys.executable, __file__, *options, f"--stage={stage}", f"--folder={folder}"]
    process = subprocess.Popen(command, stdout=sys.stderr, start_new_session=True)
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        return {"error": f"stopped after {seconds:.0f} s"}
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    return (
        {"error": f"exit status {status}"}
        if status
        else json.loads(Path(folder, f"{stage}.json").read_text())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=7.5, help="for all stages together")
    parser.add_argument("--small", action="store_true", help="toy sizes")
    parser.add_argument("--attention", help="the backend; by default the platform's fused kernel")
    parser.add_argument(
        "--only", nargs="+", choices=SHARES, default=list(SHARES), help="the steps need `model`"
    )
    for hidden, kind in (("stage", str), ("folder", Path), ("platform", str)):
        parser.add_argument(f"--{hidden}", type=kind, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.stage:
        args.attention = args.attention or KERNELS[args.platform]
        (args.folder / f"{args.stage}.json").write_text(json.dumps(globals()[args.stage](args)))
        return

    deadline = time.monotonic() + 60 * args.minutes
    # A process that imports JAX holds the device, so this one leaves even that to another.
    asking = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    platform, figures = subprocess.check_output(asking, text=True).strip(), {}
    with tempfile.TemporaryDirectory() as folder:
        for place, stage in enumerate(args.only):
            share = SHARES[stage] / sum(SHARES[later] for later in args.only[place:])
            options = [*sys.argv[1:], f"--platform={platform}"]
            figures[stage] = run_apart(stage, options, folder, share * (deadline - time.monotonic()))
            print(f"{stage}: {json.dumps(figures[stage])}", flush=True)
    trl, ours = (figures.get(stage, {}).get("steps") for stage in ("trl_step", "hlt_step"))
    speedup = {"step_speedup": float(np.median(trl) / np.median(ours))} if trl and ours else {}
    print(json.dumps({"platform": platform, **figures, **speedup}))
    sys.exit(any("error" in each or each.get("passed") is False for each in figures.values()))


if __name__ == "__main__":
    main()
