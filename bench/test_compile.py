"""Compiled steps, against the same step in eager mode and against compiled torch."""

import pytest
import torch

import safefft

from .steps import training_step

WINDOW = torch.hann_window(512)


def polar_block(x):
    magnitude, phase = safefft.to_polar(safefft.fft.rfft2(x))
    return safefft.fft.irfft2(safefft.polar(magnitude * magnitude.sigmoid(), phase + 0.1))


def enhancement(x):
    spectrum = safefft.stft(x, 512, window=WINDOW)
    mask = safefft.abs_pow(spectrum, 0.3).sigmoid()
    return safefft.istft(safefft.modulate(spectrum, mask), 512, window=WINDOW)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (safefft.angle, (2**20,), torch.complex64),
        (polar_block, (8, 3, 224, 224), torch.float32),
        (enhancement, (16, 32000), torch.float32),
    ],
)
def test_compiled(compare, function, shape, dtype):
    x = torch.randn(shape, dtype=dtype)
    compiled = training_step(torch.compile(function, fullgraph=True), x)
    title = f"compiled {function.__name__}, against eager"
    compare(title, compiled, training_step(function, x), at_least=1)


def plus(x, tiny):
    return x + tiny if tiny else x


def root_log_l1(ops, tiny):
    return lambda x, y: ops.abs(ops.log(ops.sqrt(x * x + y * y + tiny) + 1) - y).mean()


def layer_norm(ops, tiny):
    def function(x, y):
        centred = x - x.mean(-1, keepdim=True)
        return ops.div(centred, ops.sqrt(centred.square().mean(-1, keepdim=True) + tiny)) + y

    return function


def rms_norm(ops, tiny):
    return lambda x, y: x * ops.rsqrt(x.square().mean(-1, keepdim=True) + tiny) + y


def normalize(ops, tiny):
    return lambda x, y: ops.nn.functional.normalize(x, dim=-1) + y


def norm(ops, tiny):
    return lambda x, y: ops.linalg.vector_norm(x - y, dim=-1)


def hypot(ops, tiny):
    return lambda x, y: ops.hypot(plus(x, tiny), y) * 2


def magnitude_chain(ops, tiny):
    return lambda z, y: (ops.log(plus(ops.abs(z), tiny)) - y).abs().mean()


def polar_chain(ops, tiny):
    return lambda z, y: ops.polar(ops.abs(z) * y.sigmoid(), ops.angle(plus(z, tiny)) + y)


CHAINS = {
    root_log_l1: 0.85,
    layer_norm: 0.85,
    rms_norm: 0.85,
    normalize: 0.75,
    norm: 0.85,
    hypot: None,
}
COMPLEX_CHAINS = {magnitude_chain: 7, polar_chain: 10}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("chain", CHAINS | COMPLEX_CHAINS)
def test_against_compiled_torch(compare, chain):
    """The peer adds an epsilon, as its users do."""
    x, y = torch.randn(2, 1024, 1024)
    x = torch.complex(x, y.flip(0)) if chain in COMPLEX_CHAINS else x
    steps = [
        training_step(torch.compile(chain(ops, tiny), fullgraph=True), x, y)
        for ops, tiny in ((safefft, 0), (torch, 1e-8))
    ]
    title = f"compiled {chain.__name__.replace('_', ' ')}, 2^20"
    compare(title, *steps, at_least=(CHAINS | COMPLEX_CHAINS)[chain])
