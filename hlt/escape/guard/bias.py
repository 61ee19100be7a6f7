"""What an open gate does to attention, and the rules that a guard's search chooses from."""

import dataclasses
from collections.abc import Callable, Sequence

from hlt.chat import spans
from hlt.errors import UserError, unknown
from hlt.model.architecture import Architecture

CHOSEN = "chosen"  # the schema of the tool that is being called

Layers = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Bias:
    """`strength` is added to the attention logits of some spans, in some layers."""

    strength: float
    selection_layers: Layers
    selection_spans: tuple[str, ...]  # until a tool's name is complete, and in a reply with no call
    argument_layers: Layers
    argument_spans: tuple[str, ...]  # from there to the end of the call
    damped_spans: tuple[str, ...] = ()  # these get minus `strength`, in the layers of both stages
    heads: tuple[tuple[int, int], ...] = ()  # if any, only these pairs of a layer and a head are biased

    def __post_init__(self) -> None:
        for span in self.spans - {*spans.KINDS, CHOSEN}:
            raise unknown("span", span, (*spans.KINDS, CHOSEN))
        if CHOSEN in (*self.selection_spans, *self.damped_spans):
            raise UserError(f"The span {CHOSEN!r} exists only while arguments are written. Use 'schemas'.")

    @property
    def spans(self) -> set[str]:
        return {*self.selection_spans, *self.argument_spans, *self.damped_spans}

    def fits(self, arch: Architecture) -> bool:
        layers = (*self.selection_layers, *self.argument_layers, *(layer for layer, _ in self.heads))
        return set(layers) <= set(range(arch.layers)) and all(
            0 <= head < arch.heads for _, head in self.heads
        )


def on_tools(strength: float, selection: Layers, arguments: Layers) -> Bias:
    """The paper's rule."""
    return Bias(strength, selection, ("names", "descriptions"), arguments, (CHOSEN,))


def on_tools_and_request(strength: float, selection: Layers, arguments: Layers) -> Bias:
    return Bias(strength, selection, ("names", "descriptions", "request"), arguments, (CHOSEN, "request"))


# The values of `search.spans`. A rule takes the strength and the layers of each stage.
RULES: dict[str, Callable[[float, Layers, Layers], Bias]] = {
    "tools": on_tools,
    "tools_request": on_tools_and_request,
}
# The values of `search.layers`. Each takes the layer of a stage's probe, and the model's depth.
LAYERS: dict[str, Callable[[int, int], range]] = {
    "near": lambda probe, depth: range(probe - 2, probe + 3),
    "upper": lambda probe, depth: range(depth // 2, depth),
    "all": lambda probe, depth: range(depth),
}


def place(name: str, probe: int, depth: int, with_attention: Sequence[int]) -> Layers:
    """The layers that `name` means, or the nearest with softmax attention if none of them has it."""
    layers = tuple(layer for layer in with_attention if layer in LAYERS[name](probe, depth))
    return layers or (min(with_attention, key=lambda layer: abs(layer - probe)),)
