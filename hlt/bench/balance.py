"""Spreads items over tools, depths and interventions, so that a log's routine does not crowd out the rest."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence

from hlt.bench.decisions import Decision
from hlt.bench.items import Gold, depth_of
from hlt.bench.registry import Intervention

_MOST_OF_MEAN = 1.5  # A stratum gives at most this many items for each decision of the average stratum,
_LEAST_QUOTA = 20  # but a small log keeps all that it has.


class Balance:
    """Counts the items made so far. A stratum is the calls of one tool, or one kind of reply at one depth."""

    def __init__(self, decisions: Iterable[Decision], seed: int) -> None:
        self._rng = random.Random(seed)
        self._made = Counter[object]()
        sizes = {is_call: Counter[object]() for is_call in (True, False)}
        for decision in decisions:
            sizes[bool(decision.gold.calls)][_stratum(decision)] += 1
        self._quota = {
            is_call: max(_LEAST_QUOTA, _MOST_OF_MEAN * counts.total() / max(len(counts), 1))
            for is_call, counts in sizes.items()
        }

    def decisions(self, decisions: Sequence[Decision]) -> list[Decision]:
        """A conversation's decisions whose strata have room, the most wanted first."""
        used = Counter[bool]()
        for decision in decisions:
            used[bool(decision.gold.calls)] += self._made[decision.id]

        def cost(decision: Decision) -> tuple[float, ...]:
            is_call = bool(decision.gold.calls)
            crowding = (
                self._made[_stratum(decision)] + self._made[_stratum(decision), depth_of(decision.turn)]
            )
            # Calls and replies take turns, and each kind goes through its decisions before it repeats one.
            return used[is_call], not is_call, self._made[decision.id], crowding, self._rng.random()

        return sorted(
            (d for d in decisions if self._made[_stratum(d)] < self._quota[bool(d.gold.calls)]), key=cost
        )

    def interventions(self, interventions: Iterable[Intervention], gold: Gold) -> list[Intervention]:
        """Those for this kind of gold. First come those that so far have mostly come with the other kind."""
        is_call = bool(gold.calls)

        def excess(intervention: Intervention) -> float:
            same, other = (self._made[intervention.name, kind] for kind in (is_call, not is_call))
            return same - other / 2 + self._rng.random()

        return sorted((each for each in interventions if gold.decision in each.decisions), key=excess)

    def count(self, decision: Decision, intervention_name: str) -> None:
        stratum, is_call = _stratum(decision), bool(decision.gold.calls)
        depth = depth_of(decision.turn)
        self._made.update([decision.id, stratum, (stratum, depth), (intervention_name, is_call)])


def _stratum(decision: Decision) -> tuple[str, str]:
    gold = decision.gold
    return gold.decision, gold.calls[0].name if gold.calls else depth_of(decision.turn)
