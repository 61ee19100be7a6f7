"""The device mesh, and how arrays lie on it."""

import math
from collections.abc import Sequence
from typing import Any

import jax
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from hlt.errors import UserError

AXES = ("data", "fsdp", "tensor")
ROWS = ("data", "fsdp")  # every array of a batch has one row per position on these axes

Axis = str | tuple[str, ...] | None


def make_mesh(data: int = 1, fsdp: int = -1, tensor: int = 1, devices: Sequence[Any] | None = None) -> Mesh:
    """A mesh over all devices. One size may be -1, which takes the devices that are left."""
    devices = devices or jax.devices()
    sizes = [data, fsdp, tensor]
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes[sizes.index(-1)] = len(devices) // -math.prod(sizes)
    if min(sizes) < 1 or math.prod(sizes) != len(devices):
        raise UserError(
            f"mesh.data={data}, mesh.fsdp={fsdp} and mesh.tensor={tensor} do not multiply to the "
            f"{len(devices)} devices present. Change them; one may be -1."
        )
    # `jax.make_mesh` refuses GPUs on several hosts. This keeps each host's together, along the last axes.
    grid = mesh_utils.create_device_mesh(sizes, devices, allow_split_physical_axes=True)
    return Mesh(grid, AXES, axis_types=(AxisType.Auto,) * 3)


def row_count(mesh: Mesh) -> int:
    return math.prod(mesh.shape[axis] for axis in ROWS)


def platform(mesh: Mesh) -> str:
    return mesh.devices.flat[0].platform


def sharding(mesh: Mesh, shape: Sequence[int], axes: Sequence[Axis] = ()) -> NamedSharding:
    """Splits the leading dimensions over `axes`. A dimension that does not divide evenly stays whole."""

    def divides(size: int, axis: Axis) -> bool:
        names = (axis,) if isinstance(axis, str) else axis or ()
        return size % math.prod(mesh.shape[name] for name in names) == 0

    spec = [axis if divides(size, axis) else None for size, axis in zip(shape, axes, strict=False)]
    return NamedSharding(mesh, PartitionSpec(*spec))


def constrain(mesh: Mesh, array: jax.Array, *axes: Axis) -> jax.Array:
    """Pins the sharding of an array inside a jitted function. With no axes, every host can read it."""
    if mesh.size == 1:
        return array
    return jax.lax.with_sharding_constraint(array, sharding(mesh, array.shape, axes))
