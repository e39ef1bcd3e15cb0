"""Builds the steps that the benchmarks time."""

import torch


class MaskNetwork(torch.nn.Module):
    def __init__(self, bins, width):
        super().__init__()
        self.gru = torch.nn.GRU(bins, width, batch_first=True)
        self.out = torch.nn.Linear(width, bins)

    def forward(self, features):  # (batch, bins, frames) to the same
        return self.out(self.gru(features.mT)[0]).sigmoid().mT


def training_step(function, *inputs, weights=()):
    """A forward and a backward pass, with a dense incoming gradient made beforehand."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    results = function(*leaves)
    results = results if isinstance(results, tuple) else (results,)
    grads, wanted = [torch.randn_like(result) for result in results], [*leaves, *weights]
    return lambda: torch.autograd.grad(function(*leaves), wanted, grads)


def copy_step(function, *inputs):
    """A plain copy of as many bytes as `training_step` must read and write."""
    results = function(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    # Inputs are read twice and their gradients written; results are written and theirs read.
    moved = 3 * sum(x.nbytes for x in inputs) + 2 * sum(y.nbytes for y in results)
    source = torch.ones(moved // 8, dtype=torch.float32, device=inputs[0].device)
    target = torch.empty_like(source)
    return lambda: target.copy_(source)


def func_step(function, x):
    grad = torch.randn_like(function(x))
    gradient = torch.func.grad(lambda x: function(x).dot(grad))
    return lambda: gradient(x)


def penalty_step(function, x):
    """Forward, backward, and backward through that backward, as in a gradient penalty."""
    x = x.detach().requires_grad_()
    grad, second = torch.randn_like(function(x)), torch.randn_like(x)

    def step():
        first = torch.autograd.grad(function(x), x, grad, create_graph=True)
        return torch.autograd.grad(first, x, second)

    return step


class _RmsNorm(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))

    def forward(self, x):
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


class _Block(torch.nn.Module):
    """Llama's, as the transformers package writes it."""

    def __init__(self, width):
        super().__init__()
        self.norms = torch.nn.ModuleList(_RmsNorm(width) for _ in range(2))
        self.maps = torch.nn.ModuleList(torch.nn.Linear(width, width, False) for _ in range(7))

    def forward(self, x, cos, sin):
        (*into, out, gate, up, down), h = self.maps, self.norms[0](x)
        q, k, v = (each(h).unflatten(-1, (2, -1)).transpose(1, 2) for each in into)
        q, k = (t * cos + torch.cat([-t[..., 2:], t[..., :2]], -1) * sin for t in (q, k))
        h = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + out(h.transpose(1, 2).flatten(2))
        h = self.norms[1](x)
        return x + down(torch.nn.functional.silu(gate(h)) * up(h))


def tiny_transformer_step(foreach):
    """With clipping and AdamW, and so small that only the host counts. On a GPU, torch's default
    is `foreach`."""
    blocks, x = torch.nn.ModuleList(_Block(8) for _ in range(8)), torch.randn(1, 4, 8)
    optimizer = torch.optim.AdamW(blocks.parameters(), lr=0, foreach=foreach)
    angles = torch.randn(4, 4)

    def step():
        optimizer.zero_grad()
        h = x
        for block in blocks:
            h = block(h, angles.cos(), angles.sin())
        h.mean().backward()
        torch.nn.utils.clip_grad_norm_(blocks.parameters(), 1.0, foreach=foreach)
        optimizer.step()

    return step
