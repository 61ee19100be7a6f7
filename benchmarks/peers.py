"""The other side of each comparison in speed.py and step.py. A peer is given token ids, and so renders no template."""

import gzip
import itertools
import json
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

Ids = list[int]
Figures = dict[str, Any]

_MOST_TOKENS = 16_384  # in a batch of transformers; at 16 prompts of 5,000 tokens it would run out of memory
# One slot reads a shared prefix once. On one core, flash attention and n-gram drafts made it slower.
LLAMA_OPTIONS = (
    "--threads 1 --parallel 1 --ctx-size 16384 --flash-attn off --no-warmup --no-webui --log-disable"
)


def _model(folder: str, dtype: str) -> Any:
    import torch
    import transformers

    torch.set_num_threads(1)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype))


def generate(folder: str, dtype: str, prompts: list[Ids], limit: int, stops: Ids) -> Figures:
    """Greedy decoding in batches of like length, which pad little."""
    import transformers

    model, tokenizer = _model(folder, dtype), transformers.AutoTokenizer.from_pretrained(folder)
    order = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
    size, outputs = min(16, _MOST_TOKENS // len(prompts[order[-1]])), [""] * len(prompts)
    for batch in (order[at : at + size] for at in range(0, len(order), size)):
        inputs = tokenizer.pad(
            {"input_ids": [prompts[index] for index in batch]}, padding_side="left", return_tensors="pt"
        )
        whole = model.generate(
            **inputs, max_new_tokens=limit, do_sample=False, eos_token_id=stops, pad_token_id=stops[0]
        )
        for index, tokens in zip(batch, whole[:, inputs["input_ids"].shape[1] :].tolist(), strict=True):
            outputs[index] = tokenizer.decode([token for token in tokens if token not in stops])
    return {"outputs": outputs}


def _training(model: Any, train: dict[str, Any], sequences: int) -> tuple[Any, dict[str, Any]]:
    """PEFT's LoRA on hlt's layers, and a trainer's options."""
    import peft
    import torch

    # One sequence at a time has no padding, but would leave a GPU waiting for Python.
    together = min(4, train["batch_size"]) if torch.cuda.is_available() else 1
    layers = model.config.num_hidden_layers
    upper = "|".join(map(str, range(int(layers * (1 - train["lora_layers"])), layers)))
    lora = peft.LoraConfig(
        r=train["lora_rank"],
        lora_alpha=train["lora_rank"] * train["lora_scale"],
        target_modules=rf".*\.layers\.({upper})\..*(_proj|_linear)",
        task_type="CAUSAL_LM",
    )
    return lora, {
        "use_cpu": not torch.cuda.is_available(),
        "bf16": model.dtype == torch.bfloat16,
        "gradient_checkpointing": False,
        "max_steps": train["steps"],
        "learning_rate": train["learning_rate"],
        "per_device_train_batch_size": together,
        "gradient_accumulation_steps": train["batch_size"] * sequences // together,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
    }


def _train(trainer: Any) -> Figures:
    import torch
    import transformers

    marks = []

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            marks.append(time.perf_counter())

        on_train_begin = on_step_end

    trainer.add_callback(Clock())
    loss = trainer.train().training_loss
    return {"loss": loss, "steps": [after - before for before, after in itertools.pairwise(marks)]}


def sft(folder: str, dtype: str, train: dict[str, Any], prompts: list[Ids], golds: list[Ids]) -> Figures:
    import datasets
    import trl

    rows = [
        {"input_ids": prompt + gold, "labels": [-100] * len(prompt) + gold}
        for prompt, gold in zip(prompts, golds, strict=True)
    ]
    model = _model(folder, dtype)
    lora, options = _training(model, train, 1)
    with tempfile.TemporaryDirectory() as output:
        config, data = trl.SFTConfig(output, max_length=None, **options), datasets.Dataset.from_list(rows)
        return _train(trl.SFTTrainer(model, config, train_dataset=data, peft_config=lora))


def opd(folder: str, dtype: str, train: dict[str, Any], prompts: list[Ids], teachers: list[Ids]) -> Figures:
    import datasets
    import transformers
    from trl.experimental.sdft import SDFTConfig, SDFTTrainer

    model, tokenizer = _model(folder, dtype), transformers.AutoTokenizer.from_pretrained(folder)
    rows = [
        {"prompt": tokenizer.decode(prompt), "privileged_context": tokenizer.decode(teacher)}
        for prompt, teacher in zip(prompts, teachers, strict=True)
    ]
    lora, options = _training(model, train, train["rollouts"])
    with tempfile.TemporaryDirectory() as output:
        config = SDFTConfig(
            output,
            num_generations=train["rollouts"],
            # A CPU draws one item's rollouts together, and a GPU a whole step's.
            steps_per_generation=train["rollouts"]
            if options["use_cpu"]
            else options["gradient_accumulation_steps"],
            max_prompt_length=None,
            max_completion_length=train["max_new_tokens"],
            distillation_mode="full_logits",
            distillation_alpha=0.0,  # forward KL
            distillation_is_clip=None,
            **options,
        )
        config.teacher_prompt_template = "{privileged_context}"
        trainer = SDFTTrainer(
            model, config, datasets.Dataset.from_list(rows), None, tokenizer, peft_config=lora
        )
        return _train(trainer)


def parse_log(log: Path) -> Figures:
    """The least that an audit or a benchmark must do."""
    if log.suffix == ".gz":
        return {"records": len(list(map(json.loads, gzip.decompress(log.read_bytes()).splitlines())))}
    return {"records": len(json.loads(log.read_bytes()))}


def copy_weights(folder: str) -> Figures:
    """The least that an export must do."""
    with tempfile.TemporaryDirectory() as output:
        return {"files": len([shutil.copy(path, output) for path in Path(folder).glob("*.safetensors")])}
