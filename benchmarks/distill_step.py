"""One on-policy distillation step on a CPU, through TRL's SDFTTrainer and through hlt. Needs the `test` extra.

    python benchmarks/distill_step.py

Both sides fine-tune every weight of SmolLM2-135M in float32 with clipped AdamW, on the same prompts: 696 tokens
for the student and 516 for a frozen copy of it. They draw 4 rollouts of exactly 32 tokens, and take the reverse
KL over the whole vocabulary. Neither recomputes activations. hlt also scores TRL's first rollouts, to show that
the loss is the same. Neither side's first step is timed.
The second case is a batch of 4 items that share policy and tools.

The last line is JSON. It takes about ten minutes on two cores.
"""

import argparse
import dataclasses
import itertools
import json
import statistics
import tempfile
import time
from collections import Counter
from typing import Any

import apart
import numpy as np

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STUDENT, TEACHER, ROLLOUTS, NEW_TOKENS, RATE = 696, 516, 4, 32, 1e-6

Pair = tuple[list[int], list[int]]  # the student's prompt and the teacher's


@dataclasses.dataclass(frozen=True)
class Setup:
    model: str = MODEL
    dtype: str = "float32"
    on_cpu: bool = True
    remat: bool = False  # both sides recompute activations
    attention: str = "auto"


def make_prompts(count: int) -> dict[str, Any]:
    """Built-in items of one domain, with the start of the history cut so that they have the stated lengths."""
    from hlt.bench import corpus
    from hlt.chat.render import Renderer
    from hlt.model.huggingface import find_folder
    from hlt.model.tree import shared_length

    renderer, pairs = Renderer.load(find_folder(MODEL)), []
    items = list({item.group: item for item in corpus.items()}.values())
    [(opening, _)] = Counter(_opening(item) for item in items).most_common(1)
    items = [item for item in items if _opening(item) == opening]
    views = [
        [renderer.prompt(item.views[view], item.tools) for view in ("polluted", "oracle")] for item in items
    ]
    shared = min(TEACHER - 64, *(shared_length(views[0][0], prompt) for prompt, _ in views))
    for prompts in views:
        pair = [[*p[:shared], *p[shared - n :]] for p, n in zip(prompts, (STUDENT, TEACHER), strict=True)]
        pair = [list(map(int, ids)) for ids in pair]
        stable = all(renderer.tokenizer(renderer.tokenizer.decode(ids))["input_ids"] == ids for ids in pair)
        if stable and len(prompts[0]) >= STUDENT and len(prompts[1]) >= TEACHER:
            pairs.append(pair)
    return {"pairs": list(itertools.islice(itertools.cycle(pairs), count)), "shared": shared}


def _opening(item: Any) -> str:
    return json.dumps([item.views["original"][0], item.tools])


def time_trl(setup: Setup, pairs: list[Pair], items: int, steps: int) -> dict[str, Any]:
    import datasets
    import torch
    import transformers
    from trl.experimental.sdft import SDFTConfig, SDFTTrainer

    seconds, batches = [], []

    class Watch(transformers.TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            seconds.append(time.perf_counter())

        def on_step_end(self, *_: Any, **__: Any) -> None:
            if not setup.on_cpu:
                torch.cuda.synchronize()
            seconds[-1] = time.perf_counter() - seconds[-1]

        def on_self_distillation_batch_prepared(self, **batch: Any) -> None:
            shapes = [batch[key].shape[1] for key in ("prompt_ids", "teacher_input_ids", "completion_ids")]
            assert shapes == [len(pairs[0][0]), len(pairs[0][1]) + NEW_TOKENS, NEW_TOKENS], shapes
            batches.append(batch["completion_ids"].tolist())

    tokenizer = transformers.AutoTokenizer.from_pretrained(setup.model)
    rows = [dict(zip(("prompt", "privileged_context"), map(tokenizer.decode, p), strict=True)) for p in pairs]
    with tempfile.TemporaryDirectory() as folder:
        config = SDFTConfig(
            folder,
            model_init_kwargs={"dtype": getattr(torch, setup.dtype)},
            use_cpu=setup.on_cpu,
            bf16=False,
            gradient_checkpointing=setup.remat,
            max_steps=steps + 1,
            learning_rate=RATE,
            per_device_train_batch_size=ROLLOUTS,
            gradient_accumulation_steps=items,  # all 16 sequences at once would need about 20 GiB
            num_generations=ROLLOUTS,
            max_prompt_length=None,
            max_completion_length=NEW_TOKENS,
            generation_kwargs={"min_new_tokens": NEW_TOKENS},
            distillation_mode="full_logits",
            distillation_alpha=1.0,
            distillation_is_clip=None,
            shuffle_dataset=False,
            logging_steps=1,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        config.teacher_prompt_template = "{privileged_context}"
        trainer = SDFTTrainer(
            setup.model, config, datasets.Dataset.from_list(rows), None, tokenizer, [Watch()]
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return {"steps": seconds[1:], "loss": trainer.state.log_history[0]["loss"], "rollouts": batches[0]}


def time_hlt(
    setup: Setup, pairs: list[Pair], shared: int, items: int, steps: int, rollouts: list[list[int]]
) -> dict[str, Any]:
    import jax

    from hlt import defaults
    from hlt.distill import optimizer
    from hlt.distill.settings import Recipe
    from hlt.distill.step import Example, Stopwatch, Vocabulary, batch_gradients
    from hlt.distill.student import Student
    from hlt.distill.teacher import Teacher
    from hlt.model.sources import find_source, load_model
    from hlt.model.tuning import Tuning
    from hlt.runtime import caches
    from hlt.runtime.compute import choose_compute
    from hlt.runtime.mesh import make_mesh

    caches.share_one_heap()
    caches.keep_freed_memory()
    changes = {"batch_size": items, "max_new_tokens": NEW_TOKENS, "learning_rate": RATE, "lora_rank": 0}
    changes |= {"rollouts": ROLLOUTS, "loss": "reverse_kl", "cut_below": 0.0, "gold_weight": 0.0}  # as TRL
    recipe, tuning = Recipe(**defaults.train("opd") | changes), Tuning()
    compute = choose_compute(make_mesh(), setup.dtype, setup.attention, setup.remat)
    base = load_model(find_source(setup.model), compute, tokens=0)
    # A lone item shares its opening with nothing, so there the teacher gets no cache of it.
    teacher = Teacher(base, [np.int32(pairs[0][1][:shared])] if items > 1 else [])
    like = optimizer.abstract_state(recipe, tuning.abstract(base))
    state, update = (
        optimizer.initial_state(recipe, tuning.initial(base, 0), like),
        optimizer.updater(recipe, like),
    )

    def gradients(examples: list[Example], recipe: Recipe, timed: Stopwatch) -> Any:
        student = Student.of(base, state.weights, tuning)
        return batch_gradients(student, teacher, examples, recipe, Vocabulary(()), timed)[0]

    def example(number: int, gold: Any = ()) -> Example:
        seeds = np.arange(ROLLOUTS, dtype=np.uint32) + ROLLOUTS * number
        return Example(*map(np.int32, (*pairs[number % len(pairs)], gold)), seeds)

    compiling = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiling.append(seconds)
    )
    figures: dict[str, Any] = {"steps": [], "phases": []}
    if rollouts:
        given = dataclasses.replace(recipe, tokens="gold")
        loss, _, tokens = gradients([example(0, tokens) for tokens in rollouts], given, Stopwatch())[:3]
        figures["loss"] = float(loss / tokens)
    numbers = itertools.count()
    while len(figures["steps"]) < steps:  # a step that compiles anything is not timed
        timed, events, start = Stopwatch(), len(compiling), time.perf_counter()
        sums = gradients([example(next(numbers)) for _ in range(items)], recipe, timed)
        assert sums.tokens == items * ROLLOUTS * NEW_TOKENS
        with timed("update"):
            state, _ = jax.block_until_ready(update(state, sums))
        del sums
        if sum(compiling[events:]) < 0.1:
            figures["steps"].append(time.perf_counter() - start)
            figures["phases"] = {phase: round(seconds, 2) for phase, seconds in timed.seconds.items()}
    return figures | {"compile_seconds": sum(compiling)}


def compare(prompts: dict[str, Any], items: int, trl_steps: int, hlt_steps: int) -> dict[str, Any]:
    trl = apart.run(time_trl, Setup(), prompts["pairs"], items, trl_steps)
    rollouts = trl.pop("rollouts") if items == 1 else []
    ours = apart.run(time_hlt, Setup(), prompts["pairs"], prompts["shared"], items, hlt_steps, rollouts)
    for name, side in (("TRL", trl), ("hlt", ours)):
        times = ", ".join(f"{seconds:.1f}" for seconds in side["steps"])
        print(f"{items} item(s), {name}: steps of {times} s; peak {side['peak_gib']:.1f} GiB", flush=True)
    print(f"  hlt's last step by phase: {ours['phases']}; compiling took {ours['compile_seconds']:.0f} s")
    figures = {"speedup": statistics.median(trl["steps"]) / statistics.median(ours["steps"])}
    for name, side in (("trl", trl), ("hlt", ours)):
        figures |= {f"{name}_seconds": statistics.median(side["steps"]), f"{name}_peak_gib": side["peak_gib"]}
        figures |= {f"{name}_loss": side["loss"]} if rollouts else {}
    return {name: round(value, 5) for name, value in figures.items()} | {
        "compile_seconds": round(ours["compile_seconds"])
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=3, help="timed steps of one item")
    parser.add_argument("--batch-steps", type=int, default=1, help="timed steps of four items; 0 skips them")
    args = parser.parse_args()
    prompts = apart.run(make_prompts, 4 * max(args.steps + 1, args.batch_steps + 1, 4))
    figures = compare(prompts, 1, args.steps, args.steps)
    if args.batch_steps:
        figures["batch_of_4"] = compare(prompts, 4, args.batch_steps, args.batch_steps)
    print(json.dumps(figures | {"shared_tokens": prompts["shared"]}))


if __name__ == "__main__":
    main()
