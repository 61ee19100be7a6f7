"""Memory per chip in training, from the compiler. The step's real programs are built, and none is run."""

import math
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from hlt import console
from hlt.model.continuation import final_hidden, lay_out
from hlt.model.decoder import Model, empty_cache, head_only
from hlt.model.prefill import Prefill, pack_prompts, prompt_chunk, read_chunk, reading_order
from hlt.model.tuning import Tuning
from hlt.policy import local, sampler
from hlt.policy.protocol import Sampling
from hlt.runtime.mesh import ROWS, row_count, sharding
from hlt.train import gradients, optimizer, step
from hlt.train.recipe import Recipe
from hlt.train.targets import place_targets

_PROGRAMS = 9
_USED = re.compile(r"(?:Used|usage \(?|temporaries \()([\d.]+)([GM])")


class _TooLarge(Exception):
    """One program alone needs more than a chip has, so the compiler refused it."""


def measure(
    student: Model, teacher: Model, tuning: Tuning, recipe: Recipe, prompt_tokens: int, capacity: int
) -> dict[str, int]:
    """Bytes in use on a chip while each program runs, with every array that waits for a later one.

    The models hold shapes in place of weights. Prompts are as long as allowed and share nothing, and no
    rollout stops early. The list ends at any program that the compiler refuses for its size.
    """
    with console.progress("Compiling", _PROGRAMS) as advance:
        ledger = _Ledger(capacity, advance)
        try:
            _walk(ledger, student, teacher, tuning, recipe, prompt_tokens)
        except _TooLarge:
            console.warn("The compiler refused a program for its size, so later ones were not built.")
    return ledger.peaks


class _Ledger:
    def __init__(self, capacity: int, advance: Any) -> None:
        self.peaks: dict[str, int] = {}
        self.held: dict[str, Any] = {}  # the arrays that are alive, by name
        self._capacity, self._advance = capacity, advance

    def run(self, name: str, jitted: Any, *arguments: Any, beside: int = 0) -> Any:
        """Compiles a program, notes its peak, and gives its results as shapes with shardings."""
        alive = {id(array): array for array in jax.tree.leaves(self.held)}.values()
        held = beside + sum(math.prod(a.sharding.shard_shape(a.shape)) * a.dtype.itemsize for a in alive)
        try:
            compiled = jitted.lower(*arguments).compile()
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error) or "hbm" not in str(error).lower():
                raise
            used = _USED.search(str(error))
            needed = int(float(used[1]) * {"G": 2**30, "M": 2**20}[used[2]]) if used else 0
            self.peaks[name] = max(held, needed, self._capacity + 1)
            raise _TooLarge from None
        memory = compiled.memory_analysis()
        fresh = memory.output_size_in_bytes - memory.alias_size_in_bytes
        self.peaks[name] = held + fresh + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes
        self._advance(1)
        return jax.tree.map(_shaped, compiled.out_info, compiled.output_shardings)


def _walk(ledger: _Ledger, base: Model, teacher: Model, tuning: Tuning, recipe: Recipe, length: int) -> None:
    """Follows `hlt.train.step`, and then a validation."""
    compute, held = base.compute, ledger.held
    state = optimizer.abstract_state(recipe, tuning.abstract(base))
    # The ledger tells arrays apart by identity, and Adam's moments come as the weights' own shapes.
    state = jax.tree.map(lambda array: _shaped(array, array.sharding), state)
    working = (
        state.weights if tuning.rank or compute.dtype == np.float32 else _as(state.weights, compute.dtype)
    )
    student = gradients.Student.of(base, working, tuning)
    model = base.replace(lora=working) if tuning.rank else base.replace(weights=working)
    held |= {"base": base, "teacher": teacher, "state": state, "working": working}
    if recipe.needs_teacher:
        held["preambles"] = _cache(teacher, length)  # two of half a prompt each
    resident = dict(held)
    if recipe.accumulate > 1:
        held["earlier passes"] = _as(state.weights, np.float32)

    per_row = -(-recipe.batch_size // (recipe.accumulate * row_count(compute.mesh)))
    prompts = _distinct([length] * per_row, row_count(compute.mesh))
    trees = pack_prompts(prompts)
    read = jax.jit(gradients.read_prompts)
    cache, pullback = held["prompts"] = ledger.run(
        "student's prompts", read, student, step.whole_prompts(compute, trees)
    )
    filled = taught = Prefill(prompts, trees, cache)
    if recipe.needs_teacher:
        chunks, slots = reading_order(compute, 0, filled.size)
        taught = Prefill(prompts, trees, _cache(teacher, slots))
        held["taught"], chunk = taught.cache, prompt_chunk(trees, *chunks[0], slots)
        ledger.run("teacher's prompts", jax.jit(read_chunk, donate_argnums=2), teacher, chunk, taught.cache)

    rollouts = recipe.rollouts if recipe.tokens == "student" else 1
    if recipe.tokens == "student":
        _sample(
            ledger, "sampler", model, filled, rollouts, Sampling(recipe.max_new_tokens, recipe.temperature)
        )
    elif recipe.tokens == "teacher":
        _sample(ledger, "sampler", teacher, taught, 1, Sampling(recipe.max_new_tokens))

    completions = [
        _distinct([recipe.max_new_tokens] * (rollouts + recipe.adds_gold), per_row) for _ in prompts
    ]
    continuation = lay_out(compute, filled, completions)
    targets = place_targets(continuation, completions, recipe)
    if recipe.soft_targets:
        hidden = ledger.run(
            "teacher's completions", jax.jit(final_hidden), teacher, taught.cache, continuation.chunk
        )
        held["hidden"], targets = (
            hidden,
            targets.replace(teacher_hidden=hidden, teacher_head=head_only(teacher)),
        )
    held.pop("taught", None)
    score = jax.jit(gradients.read_completions)
    sums, d_cache = held["loss"] = ledger.run(
        "student's completions", score, student, cache, continuation.chunk, targets
    )
    backward = jax.jit(gradients.prompt_gradients)
    held["backward"] = ledger.run("gradient through the prompts", backward, student, pullback, d_cache)
    sums = sums._replace(
        gradients=ledger.run("sum of gradients", jax.jit(gradients.add), sums.gradients, held["backward"])
    )

    ledger.held = resident | {"sums": sums}
    ledger.run("update", optimizer.updater(recipe, state), state, sums)
    if recipe.validation_items:
        count = max(1, local.ROW_TOKENS // length)
        prompts = _distinct([max(length, local.ROW_TOKENS // count)] * count, len(prompts))
        trees = pack_prompts(prompts)
        cache = _cache(model, reading_order(compute, 0, len(trees[0]))[1])
        ledger.held = resident | {"cache": cache}
        _sample(ledger, "validation", model, Prefill(prompts, trees, cache), 1, Sampling(), local.KEPT_BYTES)


def _sample(
    ledger: _Ledger,
    name: str,
    model: Model,
    filled: Prefill,
    rollouts: int,
    sampling: Sampling,
    beside: int = 0,
) -> None:
    seeds = [np.zeros((len(row), rollouts), np.uint32) for row in filled.prompts]
    loop = sampler.start_loop(filled, seeds, sampling.max_new_tokens)
    loop = sampler.with_slots(loop, sampler.slots_for(loop, sampling.max_new_tokens))
    cache = _cache(model, loop.first.shape[1])
    ledger.held["loop"] = cache
    ledger.run(
        name,
        sampler.decode,
        model,
        loop.replace(cache=cache),
        np.int32(0),
        sampling,
        (0,),
        None,
        beside=beside,
    )
    del ledger.held["loop"]


def _distinct(lengths: Sequence[int], groups: int) -> list[list[np.ndarray]]:
    return [[np.full(length, token, np.int32) for token, length in enumerate(lengths)]] * groups


def _cache(model: Model, slots: int) -> Any:
    cache = jax.eval_shape(lambda: empty_cache(model, slots))
    return jax.tree.map(
        lambda a: _shaped(a, sharding(model.compute.mesh, a.shape, (None, ROWS, "tensor"))), cache
    )


def _as(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, dtype, sharding=array.sharding), tree)


def _shaped(array: Any, where: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=where)
