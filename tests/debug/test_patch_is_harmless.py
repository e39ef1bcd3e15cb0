"""Code that ran without the patch runs with it, to the same values, and survives silence."""

import itertools

import pytest
import torch
import torch.nn.functional as F  # noqa: F401  (for the sources that are evaluated)

import safefft
from safefft._patch.routes import routes

from .models import classifier, train, transformer


@pytest.mark.parametrize("make", [classifier, transformer])
def test_ordinary_models_follow_the_same_loss_curve(make):
    expected, _ = train(make, steps=20)
    with safefft.patch():
        got, _ = train(make, steps=20)
    assert expected[-1] < 0.7 * expected[0]
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=0)


WINDOW = torch.hann_window(4)
# x and y are real and positive, z and w complex.
CALLS = [
    "z.exp()",
    *("z.abs()", "z.angle()", "x.angle()", "z.sgn()", "x.sgn()", "x.atan2(y)", "x.hypot(y)"),
    *("torch.polar(x, y)", "x.sqrt()", "z.sqrt()", "x**0.5", "x**0.3", "z**0.3", "x.log()"),
    *("z.log()", "z / w", "z / x", "x / z", "z / 3", "3 / z", "1j / x", "x / 1j", "z / x[0, 0]"),
    *("x / y", "3 / x", "x.rsqrt()", "z.rsqrt()", "x.reciprocal()", "z.reciprocal()", "x**-1"),
    *("x**y", "2**x", "z**-0.5", "x.log2()", "z.log10()", "x.sinc()", "x / y.detach()"),
    *("x.norm()", "z.norm(dim=0)", "x.norm(1)", "x.norm(dtype=torch.float64)", "F.normalize(x)"),
    *("torch.linalg.norm(x, dim=1)", "torch.linalg.vector_norm(z, float('inf'), 1, True)"),
    *("torch.fft.rfft(x)", "torch.fft.fft2(z)", "torch.fft.irfft(z, axis=0)"),
    "torch.stft(x, 4, window=WINDOW, return_complex=True)",
    "torch.istft(z, 4, window=WINDOW)",
]


def function_of(source):
    return eval(f"lambda x, y, z, w: {source}")


def operands(real=torch.float32, complex_=torch.complex64):
    generator = torch.Generator().manual_seed(0)
    reals = [(1 + torch.rand(6, 3, generator=generator)).to(real).T for _ in range(2)]
    pairs = [torch.randn(3, 6, 2, generator=generator) for _ in range(2)]
    return reals + [torch.view_as_complex(pair).to(complex_) for pair in pairs]


def both_ways(run):
    """What `run` gives with torch and with the patch, or None if torch refuses it."""
    try:
        expected = run()
    except RuntimeError:
        return None
    with safefft.patch():
        return run(), expected


@pytest.mark.parametrize("source", CALLS)
def test_whatever_torch_lets_be_edited_afterwards_still_can_be(source):
    fn, compared = function_of(source), 0
    used = [i for i, name in enumerate("xyzw") if name in compile(source, "", "eval").co_names]

    def run(trained, edited):
        leaves = [t.requires_grad_(i in trained) for i, t in enumerate(operands())]
        tensors = [leaf.clone() for leaf in leaves]
        tensors.append(fn(*tensors))
        if edited is not None:
            tensors[edited].mul_(2)
        result = tensors[-1]
        result.backward(torch.ones_like(result))
        return result, result.stride(), [leaves[i].grad for i in trained]

    for trained, edited in itertools.product([*zip(used), used], [None, *used, -1]):
        if results := both_ways(lambda: run(trained, edited)):  # noqa: B023
            torch.testing.assert_close(*results)
            compared += 1
    assert compared


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("source", CALLS)
def test_dtypes_are_torchs(source):
    fn, compared = function_of(source), 0

    def run(real, complex_, autocast):
        with torch.autocast("cpu", enabled=autocast):
            return fn(*(t.requires_grad_() for t in operands(real, complex_))).dtype

    reals = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    for case in itertools.product(reals, [torch.complex32, torch.complex64], [False, True]):
        if results := both_ways(lambda: run(*case)):  # noqa: B023
            assert results[0] == results[1], case
            compared += 1
    assert compared


@pytest.mark.parametrize(
    "source",
    [
        *("F.normalize(x, 'fro')", "F.normalize(x, dim=None)", "F.normalize(z, 1, (0, 1), 0.5)"),
        *("x.norm(dim=[])", "x.norm(0)", "x.norm(-1, 1)", "x[0, 0].norm(dim=0)", "x[:0].norm()"),
        *("x.norm(torch.tensor(3.0))", "torch.linalg.norm(x[0], 3, axis=(0,))", "z[:0] / w[:0]"),
        *("z[0, 0] / 2", "z / x.double()", "z / x[0, 0].double()", "z / True", "x**True"),
        *("torch.fft.fftn(z, s=[-1], dim=[0])", "torch.fft.fftn(z, dim=())", "torch.div(1j, 2)"),
        *("torch.fft.fft(x.long())", "torch.fft.rfft(x, torch.tensor(4))", "z.conj().angle()"),
        "x.stft(4, 2, 3, WINDOW[:3], False, 'constant', True, False, True)",
        "torch.stft(z, 4, window=WINDOW)",
    ],
)
def test_unusual_calls_give_torchs_values(source):
    fn = function_of(source)
    torch.testing.assert_close(*both_ways(lambda: fn(*(t.requires_grad_() for t in operands()))))


def auraloss_loss(**options):
    auraloss = pytest.importorskip("auraloss")
    loss = auraloss.freq.MultiResolutionSTFTLoss([64, 128], [16, 32], [64, 128], **options)
    target = torch.randn(2, 1, 1024)
    # A frame that is centred on a reflection has real bins, whose phase is π or −π by rounding.
    for part in loss.stft_losses:
        part.stft = lambda x, stft=part.stft: [y if y is None else y[..., 1:-1] for y in stft(x)]
    return lambda x: loss(x, target)


def auraloss_loss_without_its_clamp():
    return auraloss_loss(eps=-1, w_log_mag=0, w_lin_mag=1, w_phs=1)


def julius_features():
    julius = pytest.importorskip("julius")

    return lambda x: julius.split_bands(julius.resample_frac(x, 2, 3), 8000, 3, fft=True) ** 2


def asteroid_features():
    filterbanks = pytest.importorskip("asteroid_filterbanks")
    from asteroid_filterbanks import transforms

    encoder, decoder = filterbanks.make_enc_dec("stft", n_filters=64, kernel_size=64, stride=16)

    def features(x):
        spectrum = encoder(x)
        magnitude, phase = transforms.mag(spectrum, EPS=0), transforms.angle(spectrum)
        return decoder(transforms.from_magphase(magnitude, phase))

    return features


@pytest.mark.parametrize(
    ("make", "needs_the_patch"),
    [
        (auraloss_loss, False),
        (auraloss_loss_without_its_clamp, True),
        (julius_features, False),
        (asteroid_features, True),
    ],
)
def test_installed_packages(make, needs_the_patch):
    fn = make()

    def run(x):
        x = x.clone().requires_grad_()
        y = fn(x)
        return y, torch.autograd.grad(y.sum(), x)[0]

    sound = torch.randn(2, 1, 1024)
    torch.testing.assert_close(*both_ways(lambda: run(sound)), rtol=1e-4, atol=1e-5)

    padded = torch.stack([sound[0], torch.zeros(1, 1024)])
    (value, gradient), (stock_value, stock_gradient) = both_ways(lambda: run(padded))
    torch.testing.assert_close(value, stock_value)
    assert gradient.isfinite().all()
    assert stock_gradient.isfinite().all() != needs_the_patch


def test_functionalize_gets_torchs_ops():
    z = torch.randn(5, dtype=torch.complex64)
    expected = z.angle(), torch.func.grad(lambda z: z.abs().sqrt().sum())(z)
    with safefft.patch():
        root = torch.func.functionalize(lambda z: z.abs().sqrt().sum())
        got = torch.func.functionalize(torch.angle)(z), torch.func.grad(root)(z)
    torch.testing.assert_close(got, expected)


def test_every_call_takes_its_options_by_keyword():
    x, window = torch.rand(4, 6, 8, requires_grad=True), torch.hann_window(4)
    spectrum = torch.randn(3, 5, dtype=torch.complex64)
    special = {
        "stft": ((x[0], 4), {"window": window, "return_complex": True}),
        "istft": ((spectrum, 4), {"window": window}),
        "clip_grad_norm_": (([x], 1.0), {}),
    }
    for owner, name, route in routes():
        defaults = {p.name: p.default for p in route.parameters if p.default is not p.empty}
        args, options = special.get(name, ((x,) * (len(route.parameters) - len(defaults)), {}))
        defaults.pop("pad_end", None)  # which the patch adds
        if name.startswith(("__", "true_divide")):  # these have no options in torch
            continue
        expected = getattr(owner, name)(*args, **defaults | options)
        with safefft.patch():
            torch.testing.assert_close(getattr(owner, name)(*args, **defaults | options), expected)
