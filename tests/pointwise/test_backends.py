"""The native kernels against plain torch, and against themselves: layouts, lengths, threads."""

import functools
import random

import pytest
import torch

import safefft
from safefft._core.registry import operators
from safefft._native.cpu import CpuKernels

from ..conftest import DEVICE, kernels
from ..table import OPS, each_op, evaluate, penalty
from ..ulps import reference

pytestmark = pytest.mark.usefixtures("native")
on_cpu = pytest.mark.skipif(DEVICE.type != "cpu", reason="about the CPU kernels")

LAYOUTS = {
    "transposed": lambda x: x.transpose(1, 3),
    "sliced": lambda x: x[1:, ::2, :, 1:-1:3],
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "expanded": lambda x: x[:, :1].expand(x.shape),
    "overlapping": lambda x: x.flatten()[:99].unfold(0, 20, 3),
    "misaligned": lambda x: x.flatten()[1:],
    "conjugate view": lambda x: x.conj(),
    "negative view": lambda x: torch._neg_view(-x),
    "scalar": lambda x: x[0, 0, 0, 0],
    "empty": lambda x: x[:, :0],
}


def assert_like_plain(op, inputs, grad):
    got = evaluate(op.call, inputs, grad)
    with kernels("the reference"):
        expected = evaluate(op.call, inputs, grad)
    torch.testing.assert_close(got, expected)


def assert_same_bits(got, expected):
    def raw(x):
        x = torch.view_as_real(x) if x.is_complex() else x
        return x.nan_to_num(7.0).view(torch.int32 if x.dtype == torch.float32 else torch.int64)

    for a, b in zip(got, expected, strict=True):
        assert torch.equal(raw(a), raw(b))


@each_op
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(op, layout):
    inputs = [LAYOUTS[layout](x) for x in op.example(3, 5, 4, 19)]
    grad = torch.randn(inputs[0].shape, dtype=op.call(*inputs).dtype)  # laid out unlike the inputs
    assert_like_plain(op, inputs, grad)


@each_op
def test_broadcasting(op):
    shapes = [(7, 1, 41), (3, 1), (41,)]
    inputs = [op.example(*shape)[i] for i, shape in enumerate(shapes[: len(op.inputs)])]
    value = op.call(*inputs)
    assert_like_plain(op, inputs, value.new_ones(()).expand(value.shape))


def test_results_keep_the_memory_format():
    z = torch.randn(2, 3, 4, 5, dtype=torch.complex64).to(memory_format=torch.channels_last)
    assert all(x.stride() == z.stride() for x in evaluate(safefft.sgn, [z], z.contiguous()))


@each_op
def test_lengths_around_the_vector_and_block_widths(op):
    inputs = op.example(515, dtype=torch.float32)
    grad = torch.randn_like(op.call(*inputs))
    with kernels("the reference"):
        expected = evaluate(op.call, inputs, grad)
    for n in (1, 3, 4, 7, 8, 9, 15, 16, 17, 31, 33, 255, 256, 257, 515):
        got = evaluate(op.call, [x[:n] for x in inputs], grad[:n])
        for a, b in zip(got, expected, strict=True):
            torch.testing.assert_close(a, b[:n], rtol=2e-6, atol=2e-6 * b.abs().max().item())


def assert_alike(op, got, expected):
    """The same bits from a kernel. torch's own loops round differently in their scalar tails."""
    torchs = (
        1 if op.name.startswith(("rsqrt p", "log ", "log2", "log10", "div", "rec", "pow")) else 0
    )
    if not (op.whole_range and op.kernels) or op.name.startswith(("abs_pow 9", "pow 12")):
        torchs = len(expected)
    assert_same_bits(got[torchs:], expected[torchs:])
    info = torch.finfo(expected[0].dtype)
    tolerance = 8 * info.eps if op.whole_range else 200 * info.eps  # see docs/accuracy.md
    for a, b in zip(got[:torchs], expected[:torchs], strict=True):
        torch.testing.assert_close(a, b, rtol=tolerance, atol=info.tiny, equal_nan=True)


@each_op
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_an_element_does_not_depend_on_its_neighbours(op, dtype):
    """Alone, an element takes the scalar tail, and skips scaling if it can; in a crowd, neither."""
    inputs, grad, _ = reference(op, dtype, 0, 300)
    crowd = evaluate(op.call, inputs, grad)
    for part in (slice(0, None, 3), *[slice(i, i + 1) for i in range(0, 300, 13)]):
        alone = evaluate(op.call, [x[part] for x in inputs], grad[part])
        assert_alike(op, alone, [x[part] for x in crowd])


@each_op
def test_the_ends_of_the_unscaled_range(op):
    """Blocks of numbers within [2^-40, 2^20] skip scaling, and must be right without it."""
    sizes = torch.tensor([0, 2.0**-40, 1.3 * 2.0**-40, 1, 0.7 * 2.0**20, 2.0**20])

    def pick(is_complex):
        re, im = sizes[torch.randint(6, (2, 2000))]
        return torch.complex(re, -im) if is_complex else re

    inputs = [pick(kind == "c") for kind in op.inputs]
    grad = pick(op.call(*inputs).is_complex())
    quick = evaluate(op.call, inputs, grad)
    for x in inputs:
        x[::50] = 1e30
    kept = torch.arange(2000) % 50 != 0
    assert_alike(op, [x[kept] for x in evaluate(op.call, inputs, grad)], [x[kept] for x in quick])


@on_cpu
@each_op
def test_every_instruction_set_gives_the_same_bits(op):
    inputs, grad, _ = reference(op, torch.float32, 0, 300)
    best = evaluate(op.call, inputs, grad)
    try:
        for name in CpuKernels().instruction_sets:
            CpuKernels(name)
            assert_same_bits(evaluate(op.call, inputs, grad), best)
    finally:
        CpuKernels()


@on_cpu
@pytest.mark.parametrize("flush", [False, True])
def test_the_thread_count_changes_nothing(flush):
    z = torch.randn(301, 700, dtype=torch.complex64).T * torch.logspace(-44, 30, 301)
    function = functools.partial(safefft.compress, p=0.3)
    results = []
    try:
        torch.set_num_threads(3)
        function(z)  # starts the pool before the mode changes, so that its threads miss that
        torch.set_flush_denormal(flush)
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(evaluate(function, [z]))
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(1)
    assert_same_bits(*results)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_is_read_and_rounded_exactly(dtype):
    x = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    for y in (torch.zeros_like(x), x.roll(1), x.roll(700), x[torch.randperm(len(x))]):
        expected = safefft.hypot(x.float(), y.float()).to(dtype)
        torch.testing.assert_close(safefft.hypot(x, y), expected, rtol=0, atol=0, equal_nan=True)
        expected = safefft.atan2(x.float(), y.float()).to(dtype)
        torch.testing.assert_close(safefft.atan2(x, y), expected, rtol=0, atol=0, equal_nan=True)


def test_the_registered_ops_check_what_the_public_ones_would():
    x = torch.ones(3)
    with pytest.raises(RuntimeError, match="must match the size"):
        torch.ops.safefft.hypot(x, torch.ones(4), None, 0.0, 0.0)
    eps = torch.ones(3, dtype=torch.int8)  # which no kernel can read
    got, expected = (
        torch.ops.safefft.atan2_backward(x, x / 2, x / 2, e, 0.0, 0.0) for e in (eps, x)
    )
    torch.testing.assert_close(got, expected)


def test_the_kernel_lays_out_its_results_as_declared():
    """A compiled graph relies on that."""
    rng, op = random.Random(0), operators["hypot"]

    def operand(shape):
        shape = [1 if rng.random() < 0.2 else n for n in shape][rng.choice([0, 0, 0, 1]) :]
        order = rng.sample(range(len(shape)), len(shape))
        x = torch.empty_permuted([n * 2 for n in shape], order).normal_()
        x = x[tuple(slice(n) if rng.random() < 0.5 else slice(None, None, 2) for n in shape)]
        x = x.clone() if rng.random() < 0.5 else x
        return x[:1].expand(shape) if shape and rng.random() < 0.1 else x

    for _ in range(500):
        shape = [rng.randint(1, 3) for _ in range(rng.randint(1, 5))]
        x, y = operand(shape), operand(shape)
        got = op.launch((x, y, None, 0.0, 0.0))
        torch.testing.assert_close(got, torch.hypot(x, y))
        declared = op.fake(x, y, None, 0.0, 0.0)
        assert all(
            n == 1 or a == b
            for n, a, b in zip(got.shape, got.stride(), declared.stride(), strict=True)
        )


def operations(step):
    """The name and the input types of each op that a step runs, however deep inside others."""
    with torch.profiler.profile(record_shapes=True) as profile:
        step()
    return [(e.name(), e.dtypes(), e.shapes()) for e in profile.profiler.kineto_results.events()]


@pytest.mark.filterwarnings("ignore:.*[Pp]rofil")
def test_the_plain_path_uses_no_float64():
    """Some devices have none. Python numbers show as doubles with no dimensions."""
    steps = [(op.call, op.example(5, dtype=torch.float32)) for op in OPS]
    for function in safefft.linalg.vector_norm, safefft.nn.functional.normalize:
        steps += [(lambda x, f=function, p=p: f(x, p, 0), [torch.randn(5)]) for p in (2, 0.3, 3)]
    with kernels("a device with no kernels"):
        found = operations(lambda: [evaluate(functools.partial(penalty, f), x) for f, x in steps])
    types = {t for _, dtypes, shapes in found for t, s in zip(dtypes, shapes, strict=False) if s}
    assert "float" in types
    assert not [name for name in types if "double" in name]


@on_cpu
@pytest.mark.filterwarnings("ignore:.*[Pp]rofil")
@pytest.mark.parametrize(
    "function", [safefft.abs, safefft.angle, lambda z: safefft.abs_pow(z, 0.3)]
)
def test_first_derivatives_stay_native_where_they_may_be_differentiated(function):
    z = torch.randn(5, dtype=torch.complex64, requires_grad=True)
    for step in (
        lambda: torch.func.grad(lambda z: function(z).sum())(z),
        lambda: torch.autograd.grad(function(z).sum(), z, create_graph=True),
    ):
        step()  # the first use of torch.func runs ops of its own
        names = {name for name, *_ in operations(step)}
        assert "aten::sum" in names
        assert not names & {"aten::mul", "aten::div", "aten::abs"}


@pytest.mark.parametrize("p", [0.01, 0.3, 1.0, 1.7, 2.0])
@pytest.mark.parametrize("exponents", [20, 30])
def test_the_plain_paths_quick_way_for_ordinary_data(p, exponents):
    """The accuracy tests mix in extreme sizes, and so never take it."""
    sizes = torch.linspace(-exponents, exponents, 2000).exp2()
    z, grad = torch.polar(sizes, 9 * torch.rand(2000)), torch.randn(2000)
    z[::7] = 0
    for ours, stock in (
        (lambda z: safefft.abs_pow(z, p), lambda z: z.abs() ** p),
        (safefft.abs, torch.abs),
    ):
        with kernels("a test asked for it"):
            got = evaluate(ours, [z], grad)
        for a, b in zip(got, evaluate(stock, [z.cdouble()], grad.double()), strict=True):
            torch.testing.assert_close(a.to(b), b.nan_to_num(), rtol=8 * 2**-23, atol=0)
