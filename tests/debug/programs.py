"""Random short programs of torch calls."""

import random
from typing import NamedTuple

import torch

# a and b are any earlier tensors, x and y real ones, p and q positive ones, z a complex one; d and
# e are two dimensions. A step that does not fit its operands' shapes is drawn again. After the
# semicolon stands the size that must not lie under the patch's eps.
STEPS = """
{a} + {b} | {a} - {b} | {a} * {b} | {a} * 3 | -{a} | {a} / 7 | {a} ** 2 | {x} ** 3 | {x}.tanh()
{a} / {b}; {b} | 2 / {a}; {a} | torch.div({a}, {b}); {b} | {a}.true_divide({b}); {b}
{a} / torch.arange(1, 1 + {a}.shape[-1]) | {a} / {b}.detach(); {b} | {a}.reciprocal(); {a}
{a} / {b}.sum({d}, keepdim=True); {b}.sum({d}) | {a}.sum({d}, keepdim=True) / {b}; {b}
{p}.sqrt(); {p} ** 0.5 | torch.sqrt({z}); {z} ** 0.5 | {p}.rsqrt() | torch.rsqrt({z}); {z}
{p} ** 0.5; {p} ** 0.5 | {p} ** 0.3; {p} ** 0.5 | {z}.pow(0.25); {z} ** 0.5 | {p} ** 1.5
{a} ** -1 | {x} ** -2 | {p} ** -0.7 | {p} ** {x}.tanh(); {p} ** 0.5 | 2 ** {x}.tanh()
{p} ** torch.tensor(0.3); {p} ** 0.5 | {x} ** torch.arange({x}.shape[-1])
({x} ** 4).sum({d}, keepdim=True) ** 0.25; ({x} ** 4).sum({d}) ** 0.5
{p}.log() | {p}.log2() | torch.log10({p}) | {z}.log(); {z} | {z}.log10(); {z}
(0.5 + {x}.sin()).sinc()
{a}.abs() | abs({z}) | {z}.angle(); {z} | {z}.sgn(); {z} | {x}.sgn() * {y} | {x}.hypot({y})
torch.atan2({x}, {y}); {x}.hypot({y}) | torch.polar({p}, {x}.tanh()) | torch.complex({x}, {y})
{a}.norm(dim={d}, keepdim=True) | {a}.norm(3, ({d}, {e}), True) | {a} * {b}.norm()
torch.linalg.norm({a}, "fro", ({d}, {e}), True) | torch.linalg.norm({a}, 1, {d}, True)
torch.linalg.vector_norm({a}, torch.inf, {d}, True) | {a}.norm(0.5, {d}, True); {a}
F.normalize({a}, dim={d}) | F.normalize({x}, 1, {d}, 1e-20)
fft.fft({a}, dim={d}) | fft.ifft({a}, 5, {d}, "ortho") | fft.fft2({a}, dim=({d}, {e}))
fft.ifftn({a}) | fft.rfft({x}, dim={d}) | fft.rfft2({x}, dim=({d}, {e})) | fft.rfftn({x})
fft.irfft({a}, 6, {d}) | fft.irfft2({a}, dim=({d}, {e})) | fft.hfft({z}, dim={d})
fft.hfft2({a}, dim=({d}, {e})) | fft.ihfft({x}, dim={d}) | fft.ihfft2({x}, dim=({d}, {e}))
fft.ihfftn({x}, norm="forward") | fft.fftshift({a}, {d})
torch.stft({x}[0], 4, 2, window=hamming({x}), return_complex=True)
torch.istft({z}[:, :3], 4, 2, window=hamming({z}))[None]
{a}.transpose({d}, {e}) | {a}.flip({d}) | {a}[..., ::2] | {a}[1:] | {a}.conj() | {a}.contiguous()
{z}.real | {z}.imag | {a}[:1].expand(4, -1, -1) | {a}.view(-1, 1, {a}.shape[-1])
{a}.unbind({d})[0].unsqueeze({d}) | torch.where({x} > 0, {a}, {b})
""".replace("\n", "|").split("|")

EDITS = [
    "{a}.mul_(2)",
    "{a} += {b}.detach()",
    "{a} /= 3",
    "{a}[0] = {a}[-1] * 2",
    "{p}.sqrt_()",
    "with torch.no_grad(): {a}[0] *= 2",
    "with torch.no_grad(): {a}[..., 0].fill_(1e-3)",
    "with torch.no_grad(): {a}.copy_({a} / {a}.norm())",
]


def hamming(like):
    return torch.hamming_window(4, dtype=like.real.dtype)


class Program(NamedTuple):
    inputs: dict
    lines: list
    least: float  # of the sizes that the patch compares with its eps

    def run(self, dtype):
        """Every tensor, then the gradient by each input of a projection of the last."""
        leaves = [
            x.to(dtype.to_complex() if x.is_complex() else dtype) for x in self.inputs.values()
        ]
        tensors = dict(zip(self.inputs, [x.clone().requires_grad_() for x in leaves], strict=True))
        leaves = list(tensors.values())
        exec("\n".join(self.lines), dict(NAMES), tensors)
        last = list(tensors.values())[-1]
        weights = torch.arange(1, last.numel() + 1).sin().view(last.shape).to(last.dtype)
        grads = torch.autograd.grad(last, leaves, weights, materialize_grads=True)
        return [x.detach() for x in tensors.values()], list(grads)


NAMES = {"torch": torch, "fft": torch.fft, "F": torch.nn.functional, "hamming": hamming}


def draw(seed):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    scale = 10 ** rng.uniform(-16, 16)

    def data(dtype=torch.float32):
        order = rng.sample(range(3), 3) if rng.random() < 0.5 else (0, 1, 2)
        return torch.randn(4, 4, 4, dtype=dtype, generator=generator).permute(order) * scale

    inputs = {"t0": data(), "t1": data().abs(), "t2": data(torch.complex64)}
    tensors = {
        name: x.to(torch.promote_types(x.dtype, torch.float64)) for name, x in inputs.items()
    }
    lines, least, count = [], float("inf"), 3 + rng.randint(2, 6)
    while len(tensors) < count:
        names = list(tensors)
        real = [name for name in names if not tensors[name].is_complex()]
        positive = [name for name in real if (tensors[name] > 0).all()]
        kinds = {"ab": names, "xy": real, "pq": positive or real, "z": sorted({*names} - {*real})}
        fields = {
            letter: rng.choice(choices[-1:] if rng.random() < 0.5 else choices)
            for letters, choices in kinds.items()
            for letter in letters
        }
        fields["d"], fields["e"] = rng.sample(range(3), 2)
        step, _, size = rng.choice([s for s in STEPS if s]).strip().format(**fields).partition(";")
        line = f"t{len(tensors)} = {step}"
        if rng.random() < 0.2:
            line, size = rng.choice(EDITS).format(**fields), ""
        try:
            smallest = eval(size or "torch.ones(1)", NAMES, tensors).abs().min().item()
            exec(line, NAMES, tensors)
        except (RuntimeError, IndexError):
            continue
        lines.append(line)
        least = min(least, smallest)
    return Program(inputs, lines, least)
