"""DTensor support: run a function on each process's shard, gathering only what it must."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor


def is_sharded(*values: object) -> bool:
    # By name, because importing DTensor would slow every user's start.
    for value in values:  # noqa: SIM110 (every call pays for this, and a generator costs more)
        if type(value) is not Tensor and type(value).__name__ == "DTensor":
            return True
    return False


def on_shards(
    function: Callable[..., Any], args: Sequence[Any], free: Sequence[Mapping[int, int]]
) -> Any:
    """`function(*args)`, where some arguments are DTensors and the other tensors are replicated.

    `free[i]` maps each dimension of `args[i]` along which the function works slice by slice to
    that dimension in the result. Sharding along those is kept; any other is gathered.
    """
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    sharded = [(x, dims) for x, dims in zip(args, free, strict=True) if isinstance(x, DTensor)]
    mesh = sharded[0][0].device_mesh
    split: list[int | None] = [None] * mesh.ndim  # the result's dimension on each mesh axis
    sizes = {}
    for x, dims in sharded:
        for axis, placement in enumerate(x.placements):
            if split[axis] is None and type(placement) is Shard and placement.dim in dims:
                split[axis] = dims[placement.dim]
                sizes[dims[placement.dim]] = x.shape[placement.dim]

    def local(x: Any, dims: Mapping[int, int]) -> Any:
        if not isinstance(x, Tensor):
            return x
        if not isinstance(x, DTensor):
            x = DTensor.from_local(x, mesh, [Replicate()] * mesh.ndim, run_check=False)
        own = {to: d for d, to in dims.items()}
        layout = [Shard(own[d]) if d in own else Replicate() for d in split]
        # An input that every shard uses whole gets a part of its gradient from each.
        gradient = [
            Partial() if d is not None and d not in own else placement
            for d, placement in zip(split, layout, strict=True)
        ]
        return x.redistribute(mesh, layout).to_local(grad_placements=gradient)

    def whole(y: Tensor) -> Tensor:
        shape = [sizes.get(d, size) for d, size in enumerate(y.shape)]
        strides = [1] * len(shape)
        for d in range(len(shape) - 1, 0, -1):
            strides[d - 1] = strides[d] * max(shape[d], 1)
        layout = [Replicate() if d is None else Shard(d) for d in split]
        return DTensor.from_local(
            y.contiguous(), mesh, layout, shape=type(y.shape)(shape), stride=tuple(strides)
        )

    result = function(*[local(x, dims) for x, dims in zip(args, free, strict=True)])
    return whole(result) if isinstance(result, Tensor) else tuple(whole(y) for y in result)


def all_but(x: Tensor, dims: Sequence[int]) -> dict[int, int]:
    """The `free` entry of a tensor that is worked on along `dims` and keeps its other ones."""
    return {d: d for d in range(x.ndim) if d not in dims}
