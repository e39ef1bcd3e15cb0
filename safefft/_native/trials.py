"""For the trial that a GPU's kernel has at first use. It leaves the user's random state alone."""

import torch
from torch import Tensor


def sample(like: Tensor, seed: int) -> Tensor:
    """Long enough for vector loads and a ragged end."""
    index = torch.arange(4500, dtype=torch.float32, device=like.device)
    values = 1.5 + torch.sin(index * (seed + 1) + seed)
    if like.is_complex():
        values = torch.complex(values, torch.cos(index * (seed + 0.7)))
    return values.to(like.dtype)


def noise(*shape: int, dtype: torch.dtype, seed: int = 0) -> Tensor:
    """Uniform from 0 to 1, on the CPU."""
    generator = torch.Generator("cpu").manual_seed(seed)
    return torch.rand(shape, dtype=dtype, device="cpu", generator=generator)


def agree(ours: Tensor, plain: Tensor, ulps: float) -> bool:
    tolerance = ulps * torch.finfo(ours.dtype).eps
    a, b = (torch.view_as_real(x.to(torch.complex128)) for x in (ours, plain))
    largest = b.nan_to_num(0).abs().amax().item()  # a sample may lie outside an op's domain
    return torch.allclose(a, b, rtol=tolerance, atol=tolerance * largest, equal_nan=True)
