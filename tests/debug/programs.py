"""Random short programs of torch calls."""

import ast
import random
from typing import NamedTuple

import torch

import safefft

# a and b are any earlier tensors, x and y real ones, p and q positive ones, z a complex one; d and
# e are two dimensions. A step that does not fit its operands' shapes is drawn again. After the
# semicolon stands the size that must not lie under the default eps.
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
(0.5 + {x}.sin()).sinc() | (0.9 * {x}.sin()).acos() | torch.arcsin(0.9 * {x}.sin())
{z}.sgn().sigmoid(); {z}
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

# Autocast rounds the first of these; and must not round our filters, nor their gradient.
PRODUCTS = ["{x} @ {y}.mT", "mel({x})", "mel_power({x})"] * 5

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
    least: float  # of the sizes that are compared with eps

    def function(self, ours=False):
        """From the inputs to every tensor, on torch's names or on ours."""
        count = len(self.inputs) + sum(" = " in line[:6] for line in self.lines)
        body = [*self.lines, f"return {', '.join(f't{i}' for i in range(count))}"]
        tree = ast.parse("\n    ".join([f"def program({', '.join(self.inputs)}):", *body]))
        names = dict(OUR_NAMES if ours else NAMES)
        exec(ast.unparse(ToOurNames().visit(tree) if ours else tree), names)
        return names["program"]

    def run(self, dtype, function=None):
        """Every tensor, then the gradient by each input of a projection of the last."""
        wide = torch.promote_types(dtype, torch.complex64)
        leaves = [
            x.to(wide if x.is_complex() else dtype).clone().requires_grad_()
            for x in self.inputs.values()
        ]
        tensors = (function or self.function())(*leaves)
        last = tensors[-1]
        weights = torch.arange(1, last.numel() + 1).sin().view(last.shape).to(last.dtype)
        grads = torch.autograd.grad(last, leaves, weights, materialize_grads=True)
        return [x.detach() for x in tensors], list(grads)


class ToOurNames(ast.NodeTransformer):
    def visit_BinOp(self, node):
        name = {ast.Div: "div", ast.Pow: "pow"}.get(type(self.generic_visit(node).op))
        return self.call(name, [node.left, node.right], []) if name else node

    def visit_Call(self, node):
        owner, _, name = ast.unparse(self.generic_visit(node).func).rpartition(".")
        if owner == "torch.linalg" and name in safefft.linalg.__all__:
            return self.call(f"linalg.{name}", node.args, node.keywords)
        if name not in safefft.__all__ or owner == "fft":
            return node
        first = [] if owner in ("torch", "") else [node.func.value]
        return self.call(name, first + node.args, node.keywords)

    def call(self, name, args, keywords):
        return ast.Call(ast.parse(f"safefft.{name}", mode="eval").body, args, keywords)


MEL = safefft.nn.MelScale(2, 8, n_stft=4)
MEL_POWER = safefft.nn.MelSpectrogram(8, 6, n_mels=2, window_fn=torch.hamming_window)


def in_float64(function):
    """Out of autocast's reach."""
    return lambda x: function(x.double()).to(torch.promote_types(x.dtype, torch.float32))


def mel_power(x):
    z = torch.stft(x[0], 6, 3, window=MEL_POWER.window.double(), return_complex=True)
    return MEL_POWER.filters.double().T @ z.abs().square()


NAMES = {"torch": torch, "fft": torch.fft, "F": torch.nn.functional, "hamming": hamming}
NAMES |= {
    "mel": in_float64(lambda x: MEL.filters.double().T @ x),
    "mel_power": in_float64(mel_power),
}
OUR_NAMES = NAMES | {"safefft": safefft, "fft": safefft.fft, "F": safefft.nn.functional}
OUR_NAMES |= {"mel": MEL, "mel_power": lambda x: MEL_POWER(x[0])}


def draw(seed, exponents=(-16, 16), steps=STEPS):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    scale = 10 ** rng.uniform(*exponents)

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
        step, _, size = rng.choice([s for s in steps if s]).strip().format(**fields).partition(";")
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
