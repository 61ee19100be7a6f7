"""Chooses a guard's layers, strength, spans and threshold on validation prompts."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from hlt import console
from hlt.chat.messages import Message
from hlt.errors import UserError, unknown
from hlt.escape.guard import attention
from hlt.escape.guard.file import CHOSEN, Bias
from hlt.escape.guard.probes import Probe
from hlt.escape.guard.trials import Method, Responses, Trials
from hlt.model.architecture import Architecture
from hlt.policy.protocol import Request
from hlt.suites.contract import Case

TOOL_HEADS = "tool_heads"  # every layer, but only the heads that read tool definitions
# name -> the first layer and the one past the last, from the probe's layer and the model's depth
LAYERS: dict[str, Callable[[int, int], tuple[int, int]]] = {
    "near": lambda probe, depth: (probe - 2, probe + 3),
    "wide": lambda probe, depth: (probe - 6, probe + 7),
    "lower": lambda probe, depth: (0, depth // 2),
    "upper": lambda probe, depth: (depth // 2, depth),
    "all": lambda probe, depth: (0, depth),
    TOOL_HEADS: lambda probe, depth: (0, depth),
}
# name -> the spans strengthened during selection, those during arguments, and those weakened
SPANS: dict[str, tuple[tuple[str, ...], ...]] = {
    "tools": (("names", "descriptions"), (CHOSEN,), ()),
    # Without its end, a name loses to any longer one that begins with it.
    "tools_ends": (("names", "name_ends", "descriptions"), (CHOSEN,), ()),
    "names": (("names",), (CHOSEN,), ()),
    "request": (("request",), ("request",), ()),
    "tools_request": (("names", "descriptions", "request"), (CHOSEN, "request"), ()),
    "less_history": (("names", "descriptions", "request"), (CHOSEN, "request"), ("history",)),
}


@dataclasses.dataclass(frozen=True)
class Search:
    """The values to try. The first of each is where the search starts."""

    layers: Sequence[str]
    strengths: Sequence[float]
    spans: Sequence[str]
    thresholds: Sequence[float]

    def __post_init__(self) -> None:
        for key, values in vars(self).items():
            if not values:
                raise UserError(f"search.{key} is empty. Give one value or more, separated by commas.")
        for key, known in (("layers", LAYERS), ("spans", SPANS)):
            for name in set(getattr(self, key)) - set(known):
                raise unknown(f"search.{key}", name, known)


class Setting(NamedTuple):
    layers: str
    strength: float
    spans: str


def make_bias(
    setting: Setting,
    probes: Mapping[str, Probe],
    arch: Architecture,
    tool_heads: tuple[tuple[int, int], ...] = (),
) -> Bias:
    """The first probe places the selection stage, and the last the argument stage."""

    def around(probe: Probe) -> tuple[int, ...]:
        start, stop = LAYERS[setting.layers](probe.layer, arch.layers)
        nearest = min(arch.attention_layers, key=lambda layer: abs(layer - probe.layer))
        return tuple(layer for layer in arch.attention_layers if start <= layer < stop) or (nearest,)

    placed = [around(probe) for probe in probes.values()]
    selection, arguments, damped = SPANS[setting.spans]
    heads = tool_heads if setting.layers == TOOL_HEADS else ()
    return Bias(setting.strength, placed[0], selection, placed[-1], arguments, damped, heads)


def tune(
    trials: Trials,
    probes: dict[str, Probe],
    cases: Sequence[Case],
    error: Callable[[Sequence[Case], Responses], float],
    search: Search,
    replies: Sequence[tuple[Request, Message]],
) -> tuple[Bias, float, dict[str, Any]]:
    """Varies one choice at a time from the start, then tries the best of each together. Ties go to the earlier.

    Thresholds cost nothing: each is another mix of the responses with the gate open and closed.
    The heads that read tool definitions are found on `replies`.
    """
    arch = trials.policy.model.architecture
    if TOOL_HEADS in search.layers and not replies:
        raise UserError(f"search.layers={TOOL_HEADS} needs validation examples whose gold is a call.")
    heads = attention.tool_heads(trials.policy, replies) if TOOL_HEADS in search.layers else ()
    tried: dict[Setting, tuple[float, float]] = {}  # the lowest error, and its threshold

    def attempt(settings: Sequence[Setting]) -> float:
        biases = {setting: make_bias(setting, probes, arch, heads) for setting in settings}
        methods = [Method(bias, min(search.thresholds)) for bias in biases.values()]
        results = trials.run(cases, probes, methods, "Tuning on validation")
        for setting, bias in biases.items():
            errors = [
                (error(cases, results.under(Method(bias, value))), value) for value in search.thresholds
            ]
            tried[setting] = min(errors, key=lambda pair: pair[0])
        return error(cases, results.under(Method()))

    def best(settings: Sequence[Setting]) -> Setting:
        return min(settings, key=lambda setting: tried[setting][0])

    start = Setting(search.layers[0], search.strengths[0], search.spans[0])
    by_layers = [start._replace(layers=value) for value in search.layers]
    by_strength = [start._replace(strength=value) for value in search.strengths]
    by_spans = [start._replace(spans=value) for value in search.spans]
    base = attempt([*by_layers, *by_strength, *by_spans])
    attempt([Setting(best(by_layers).layers, best(by_strength).strength, best(by_spans).spans)])

    chosen = best(list(tried))
    if tried[chosen][0] >= base:
        console.warn("No setting beat the unguarded model on validation. Try other search.* values.")
    rows = [
        setting._asdict() | {"threshold": threshold, "error": value, "chosen": setting == chosen}
        for setting, (value, threshold) in tried.items()
    ]
    return (
        make_bias(chosen, probes, arch, heads),
        tried[chosen][1],
        {"base_error": base, "settings": rows, "n": len(cases)},
    )


def without_stages(bias: Bias) -> Bias:
    """Both stages' spans and layers all the time. With no chosen tool to follow, every schema counts."""
    layers = tuple(sorted({*bias.selection_layers, *bias.argument_layers}))
    both = (*bias.selection_spans, *bias.argument_spans)
    spans = tuple(dict.fromkeys("schemas" if span == CHOSEN else span for span in both))
    return Bias(bias.strength, layers, spans, layers, spans, bias.damped_spans, bias.heads)


def in_wrong_layers(bias: Bias, arch: Architecture) -> Bias:
    """As many layers, as far from the chosen ones as the model allows. Chosen heads go to the mirror layer."""

    def farthest(layers: tuple[int, ...]) -> tuple[int, ...]:
        by_distance = sorted(arch.attention_layers, key=lambda layer: -abs(layer - sum(layers) / len(layers)))
        return tuple(sorted(by_distance[: len(layers)]))

    mirrored = dict(zip(arch.attention_layers, reversed(arch.attention_layers), strict=True))
    return dataclasses.replace(
        bias,
        selection_layers=farthest(bias.selection_layers),
        argument_layers=farthest(bias.argument_layers),
        heads=tuple((mirrored[layer], head) for layer, head in bias.heads),
    )
