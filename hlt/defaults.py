"""The config sections that jobs share, with their default values. Config files start from these."""

from typing import Any

from ml_collections import ConfigDict

from hlt.errors import unknown

# What version 0.1.0 did, for each key that is new since then or has another default. "JOB:key" holds for one job.
# A stored run keeps these values, and a config file that lacks one of the keys takes it from here.
RELEASED: dict[str, Any] = {
    "bench.corrections": "",
    "bench.workers": 1,
    "compare:gate": False,
    "compare:margin": 0.05,
    **{f"compare:margins.{h}_{k}": -1.0 for h in ("clean", "polluted") for k in ("calls", "replies")},
    "data.failure_patterns": "",
    "data.read_only_tools": "",
    "train.steps": 64,
    "train.batch_size": 4,
    "train.learning_rate": 3e-4,
    "train.validate_every": 16,
    "train.batching": "alternating",
    "train.cpu_pass_tokens": 0,
    "train.original_share": 0.0,
    "train.reply_weight": 1.0,
    "train.balance": False,
    "train.call_margin": 0.0,
    "train.validation_mean": "arithmetic",
    "distill:train.tokens": "student",
    "distill:train.loss": "forward_kl",
    "guard:escape.conflicts": "rules",
    "guard:comparisons.vector_scales": (1.0, 4.0),
    **{f"guard:comparisons.{name}": "" for name in ("relign", "paladin", "gorilla")},
    "replicate:exam": "",
    "replicate:checks.row": "",
    "replicate:train.steps": 32,
    "replicate:learning_rates": (3e-4,),
    "replicate:rows": (
        *("base", "opd", "warning", "sft", "seqkd", "offpolicy", "opd_teacher_only"),
        *("opd_original_teacher", "opd_sft_teacher", "opd_second_seed", "guard", "opd_guard"),
        *("opd_long", "opd_long_second_seed", "sft_long"),
    ),
    "demo:exam": "",
    "demo:data.limit": 44,
    "demo:sampling.max_new_tokens": 256,
    "demo:train.tokens": "student",
    "demo:train.loss": "forward_kl",
    "demo:train.validation_items": 12,
}


def released(job: str) -> dict[str, Any]:
    """The rows of `RELEASED` that hold for a job, by dotted key."""
    own = {key.removeprefix(f"{job}:"): value for key, value in RELEASED.items() if key.startswith(f"{job}:")}
    return {key: value for key, value in RELEASED.items() if ":" not in key} | own


def job(name: str, **sections: Any) -> ConfigDict:
    """A config for the job `name`, with a seed and the given sections."""
    return ConfigDict({"job": name, "seed": 0, **sections})


def model() -> dict[str, Any]:
    return {
        "source": "ibm-granite/granite-4.0-350m",  # a hub name, a Hugging Face folder or a training workdir
        "dtype": "auto",  # float32 or bfloat16; auto is float32 on a CPU
        "attention": "auto",  # xla, pallas or cudnn; auto follows the platform
        "thinking": False,
        "max_prompt_tokens": 16384,  # longer prompts are skipped and counted
        "batch_size": 16,  # sequences decoded together, per data shard
        "guard": "",  # a guard file, or the workdir of a `guard` job
        "endpoint": "",  # base URL of an OpenAI-compatible server; `source` is then its model name
        "api_key_env": "OPENAI_API_KEY",  # the variable that holds the endpoint's key
        "concurrency": 8,
        "retries": 3,
        "timeout": 300.0,  # seconds per request
    }


def mesh() -> dict[str, Any]:
    return {"data": 1, "fsdp": -1, "tensor": 1}  # -1 takes the devices that are left


def sampling(max_new_tokens: int = 256) -> dict[str, Any]:
    return {"max_new_tokens": max_new_tokens, "temperature": 0.0, "top_k": 0, "top_p": 1.0}


def logs(source: str) -> dict[str, Any]:
    return {
        "source": source,  # builtin, exam, bfcl, a log file or folder, or a `bench` workdir
        "tools": "",  # a file of tool schemas, for logs that hold none
        "failure_patterns": "",  # comma-separated regular expressions; a result that holds one is a failure
        "read_only_tools": "",  # comma-separated names of tools that change nothing; * stands for any text
    }


def data(split: str) -> dict[str, Any]:
    return logs("builtin") | {
        "split": split,  # a split's name, or all
        "limit": 0,  # the most items to use, balanced over interventions; 0 uses all
    }


def bench() -> dict[str, Any]:
    return {
        "conversations": 600,  # how many the built-in worlds generate
        "per_conversation": 5,  # the most items from one conversation
        "oracle": "trace",  # the Oracle State's form: trace, summary or state
        "interventions": "",  # comma-separated names; empty uses all
        "plugins": "",  # comma-separated modules or .py files that define more interventions
        "strict": False,  # stop at a log's first bad record, instead of counting it
        "corrections": "",  # a file of rejected and corrected golds, as a report's browser saves it
        "workers": 1,  # processes that build a log's items; the items are the same for any number
        "writer": {  # optional: a model that writes views in place of the rules
            "views": "",  # polluted, oracle, or both with a comma
            "endpoint": "",  # base URL of an OpenAI-compatible server
            "source": "",  # its model name
            "api_key_env": "OPENAI_API_KEY",
            "concurrency": 8,
            "max_new_tokens": 1024,
        },
    }


def teacher() -> dict[str, Any]:
    return {
        "source": "",  # as model.source; empty is the student at its starting weights
        "view": "oracle",  # what the teacher sees: oracle or original
    }


def train(method: str) -> dict[str, Any]:
    methods = {
        "opd": ("student", "forward_kl"),
        "offpolicy": ("teacher", "forward_kl"),
        "seqkd": ("teacher", "cross_entropy"),
        "sft": ("gold", "cross_entropy"),
    }
    if method not in methods:
        raise unknown("training method", method, methods)
    return {
        "tokens": methods[method][0],  # what is trained on: student (samples), teacher (greedy) or gold
        "loss": methods[method][1],  # forward_kl or reverse_kl (to the teacher), or cross_entropy
        "top_k": 0,  # the KL covers both models' top k tokens and one tail bucket; 0 is exact
        "steps": 48,
        "batch_size": 16,  # items in a step, over all devices
        "batching": "auto",  # whole conversations, or alternating calls and replies; auto keeps both in each batch
        "original_share": 0.2,  # of the items, which the student sees in the Original view
        "reply_weight": 0.1,  # of a gold reply's tokens after the first, which are mostly style
        "balance": True,  # adjust the loss so that the model does not learn whether calls or replies are commoner
        "call_margin": 0.5,  # in logits: how much less the model learns to favour a call when in doubt
        "accumulate": 1,  # passes that a step is split into, to save memory
        "cpu_pass_tokens": 3072,  # on a CPU, a pass with more distinct tokens is split again; 0 for no limit
        "rollouts": 4,  # samples of the student for each item
        "temperature": 1.0,
        "cut_below": 1e-4,  # a sample ends at its first token that the teacher finds less likely than this
        "gold_weight": 1.0,  # of the gold action, against all of an item's samples; 0 leaves it out
        "max_new_tokens": 128,
        "learning_rate": 5e-4,
        "warmup": 0.1,  # share of the steps; cosine decay to a tenth follows
        "weight_decay": 0.0,
        "clip_norm": 1.0,
        "lora_rank": 16,  # 0 trains every weight
        "lora_scale": 2.0,
        "lora_layers": 0.5,  # share of the layers that get LoRA, from the top
        "remat": False,  # recompute each layer in the backward pass, to save memory
        "checkpoint_every": 4,
        "validate_every": 32,  # 0 validates only before the first step and after the last
        "validation_mean": "harmonic",  # of calls and replies in both views, which picks the checkpoint; or arithmetic
        "validation_items": 44,  # 0 turns off validation, and the check of the teacher
    }


def probe(target: str) -> dict[str, Any]:
    shared = {
        "examples": 160,  # queries, or training items, that the probes are fitted on; 0 uses all
        "controls": 20,  # of those, how many are also posed unfamiliar but without a conflict
        "l2": 10.0,  # the penalty on a probe's weights, for standardised features
    }
    eliciting = {"samples": 5, "temperature": 0.7, "max_new_tokens": 48}  # per query, with no tools offered
    return shared | {"examples": 88} if target == "history" else shared | eliciting


def search(target: str) -> dict[str, Any]:
    """A guard's search starts from the first value of each key, and varies one key at a time."""
    values = {
        "examples": 20,  # validation queries or items; 0 uses all
        "layers": ("near", "wide", "upper"),  # also lower, all and tool_heads
        "strengths": (2.0, 1.0),  # lambda, added to attention logits
        "spans": ("tools", "tools_request"),  # also tools_ends, names, request and less_history
        "thresholds": (0.5, 0.7, 0.9),  # tau; only the lowest costs decoding
    }
    if target == "history":
        values |= {"examples": 44, "spans": ("tools_request", "request", "less_history")}
    return values
