"""The frozen teacher. It reads each of the commonest policies and tool lists only once in a run."""

import dataclasses
from collections.abc import Sequence

import jax

from hlt.distill.settings import Recipe
from hlt.distill.targets import Distributions, WeightedCompletions, cut_unlikely, lay_out_weighted
from hlt.model.continuation import final_hidden, inner_log_probs, per_prompt
from hlt.model.decoder import Model, head_only
from hlt.model.prefill import Prefill, Rows, prefill
from hlt.model.tree import Tokens, shared_length


@dataclasses.dataclass(frozen=True, eq=False)
class Teacher:
    model: Model
    preambles: Sequence[Tokens] = ()  # prefixes that many prompts share
    _cached: dict[int, Prefill] = dataclasses.field(default_factory=dict)  # by index in `preambles`

    def read(self, prompts: Rows) -> Prefill:
        # A preamble is read alone, never taken from an earlier batch, so a resumed run rounds the same way.
        needed = [
            index
            for index, preamble in enumerate(self.preambles)
            if any(shared_length(preamble, prompt) == len(preamble) for row in prompts for prompt in row)
        ]
        for index in needed:
            if index not in self._cached:
                self._cached[index] = prefill(self.model, [[self.preambles[index]]] * len(prompts))
        filled = prefill(self.model, prompts, [self._cached[index] for index in needed])
        jax.block_until_ready(filled.cache)
        return filled

    def score(
        self, prompts: Prefill, completions: WeightedCompletions, recipe: Recipe
    ) -> tuple[Distributions, WeightedCompletions]:
        """The distribution at each place, and the completions with the student's unlikely samples cut short."""
        compute = self.model.compute
        continuation = lay_out_weighted(compute, prompts, completions)
        hidden = compute.program(final_hidden)(self.model, prompts.cache, continuation.chunk)
        if recipe.is_on_policy and recipe.cut_below:
            completions = per_prompt(
                lambda own, scores: [
                    cut_unlikely(*pair, recipe.cut_below) for pair in zip(own, scores, strict=True)
                ],
                completions,
                inner_log_probs(self.model, continuation, hidden),
            )
        return Distributions(jax.block_until_ready(hidden), head_only(self.model)), completions
