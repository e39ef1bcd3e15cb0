"""`clip_grad_norm_` is torch's, with a norm that neither overflows nor underflows."""

import itertools
import math

import mpmath as mp
import pytest
import torch
from torch.nn.utils import clip_grad_norm_ as imported_earlier

import safefft
from safefft._norms import total as implementation
from safefft.nn import utils


def parameters(scale, dtypes=(torch.float32, torch.complex64, torch.float32)):
    torch.manual_seed(1)
    found = [
        torch.zeros(n, dtype=dtype, requires_grad=True)
        for n, dtype in zip((50, 7, 300), dtypes, strict=True)
    ]
    for x in found:
        x.grad = ((torch.rand(x.shape, dtype=torch.float64) - 0.5) * scale).to(x.dtype)
    return [*found, torch.zeros(3, requires_grad=True)]


def flat(given):
    return torch.cat([x.grad.to(torch.complex128) for x in given if x.grad is not None])


@pytest.fixture(params=["as it is", "as on a GPU", "with no float64"])
def device_kind(request, monkeypatch):
    monkeypatch.setattr(implementation, "_LARGE", 100)
    monkeypatch.setattr(implementation, "_MOST_COPIED", 100)
    if request.param != "as it is":
        monkeypatch.setattr(implementation, "is_readable", lambda _: False)
    if request.param == "with no float64":
        monkeypatch.setattr(implementation, "_DEVICES_WITH_DOUBLE", ())
    return request.param


@pytest.mark.parametrize("order", [2, 1, 3, "inf", 0.5, 0, -1, "-inf"])
@pytest.mark.parametrize("scale", [0, 1e-3, 1e3])
@pytest.mark.parametrize("foreach", [None, False])
def test_ordinary_gradients_are_clipped_as_by_torch_in_double(order, scale, foreach, device_kind):
    ours = parameters(scale)
    theirs = parameters(0, (torch.float64, torch.complex128, torch.float64))
    for a, b in zip(ours[:3], theirs, strict=False):
        b.grad.copy_(a.grad)
    norm = utils.clip_grad_norm_(iter(ours), 2, order, foreach=foreach)
    expected = torch.nn.utils.clip_grad_norm_(theirs, 2, order)
    rtol = 6e-7 if device_kind == "with no float64" else 2e-7  # there torch sums in float32
    torch.testing.assert_close(norm, expected.float(), rtol=rtol, atol=0)
    torch.testing.assert_close(flat(ours), flat(theirs), rtol=rtol + 1e-7, atol=0)


@pytest.mark.usefixtures("device_kind")
@pytest.mark.parametrize("order", [2, 1, 3, 10, 100, -2])
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [
        *itertools.product([torch.float32, torch.complex64], [1e-25, 1e-37, 1e37]),
        *itertools.product([torch.float64, torch.complex128], [1e-170, 1e-307, 1e307]),
        (torch.bfloat16, 1e-30),
        (torch.float16, 1e-7),
    ],
    ids=str,
)
def test_the_norm_is_right_at_both_ends(order, dtype, scale):
    given = torch.tensor([3 * scale, 4 * scale], dtype=dtype) * (
        0.6j - 0.8 if dtype.is_complex else 1
    )
    with mp.workprec(200):
        expected = mp.fsum(abs(mp.mpmathify(x)) ** order for x in given.tolist()) ** (
            mp.mpf(1) / order
        )
    norm = utils.get_total_norm([given[:1].conj(), given[1]], order)
    assert norm.item() == pytest.approx(float(expected), rel=3 * torch.finfo(norm.dtype).eps, abs=0)


def test_many_elements_are_summed_exactly(backend):
    """In float32, torch's is 0.4% low at 50 million."""
    x = torch.full((2**22,), 0.1)
    assert utils.get_total_norm(x) == x[0] * 2**11


@pytest.mark.parametrize(
    ("dtype", "size", "most"),
    [
        (torch.bfloat16, 1e37, 0.01),
        (torch.bfloat16, 3e38, 1e-6),
        (torch.float32, 1e37, 0.01),
        (torch.float64, 1e308, 1e-20),
        (torch.float16, 6e4, 0.01),
    ],
    ids=str,
)
def test_the_factor_does_not_underflow(dtype, size, most, device_kind):
    weight = torch.zeros(400, dtype=dtype, requires_grad=True)
    weight.grad = torch.full_like(weight, size)
    utils.clip_grad_norm_(weight, most)
    has_one_factor = dtype == torch.float32 and (device_kind != "as it is" or not weight.is_cpu)
    tolerance = 2e-5 if has_one_factor else max(2 * torch.finfo(dtype).eps, 1e-15)
    assert weight.grad.tolist() == pytest.approx([most / 20] * 400, rel=tolerance, abs=0)


@pytest.mark.usefixtures("device_kind")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_limits_of_zero_and_infinity(dtype):
    given = parameters(1, [dtype] * 3)
    given[2].grad, given[3].grad = None, torch.zeros(3)
    before = flat(given)
    utils.clip_grad_norm_(given, math.inf)
    assert torch.equal(flat(given), before)
    utils.clip_grad_norm_(given, 0)
    assert not flat(given).any()


@pytest.mark.usefixtures("device_kind")
@pytest.mark.parametrize("order", [2, 10])
def test_empty_tensors(order):
    empty = torch.zeros(0, dtype=torch.float64)
    assert utils.get_total_norm([empty, empty.new_full((1,), 1e300)], order) == 1e300
    assert utils.get_total_norm([empty], order) == 0


def test_integers_are_an_error():
    with pytest.raises(TypeError, match=r"get_total_norm: .* floating point .* torch\.int64"):
        utils.get_total_norm(torch.ones(2, dtype=torch.int64))


@pytest.mark.usefixtures("device_kind")
@pytest.mark.parametrize("order", [2, 1, 3, 10])
@pytest.mark.parametrize(
    ("scale", "dtypes", "tolerance"),
    [
        *[
            (scale, [torch.float32, torch.complex64, torch.float32], 2e-6)
            for scale in (1e19, 3e22, 1e36)
        ],
        (6e38, [torch.float32] * 3, 1e-4),  # the norm does not fit, and the factor is subnormal
        (1e300, [torch.float64] * 3, 1e-14),
        (1e30, [torch.float32, torch.float64, torch.bfloat16], 2**-7),
        (1e30, [torch.bfloat16] * 3, 2**-5),
        (1e5, [torch.float16, torch.float32, torch.float16], 2**-10),
    ],
)
def test_huge_gradients_are_clipped(order, scale, dtypes, tolerance):
    given = parameters(scale, dtypes)
    before = flat(given) / scale
    exact = torch.linalg.vector_norm(before, order)
    total = utils.get_total_norm([x.grad for x in given[:3]], order)
    norm = utils.clip_grad_norm_(given, 2, order, error_if_nonfinite=True)
    assert total == norm
    torch.testing.assert_close(norm, (exact * scale).to(norm.dtype), rtol=tolerance, atol=0)
    assert (
        flat(given) - before * 2 / exact
    ).abs().max() <= tolerance * before.abs().max() * 2 / exact


@pytest.mark.usefixtures("device_kind")
@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize("value", [math.inf, math.nan])
def test_a_gradient_that_is_not_finite_shows(order, value):
    given = parameters(1)
    given[0].grad[3] = value
    with pytest.raises(RuntimeError, match="non-finite"):
        utils.clip_grad_norm_(given, 1, order, error_if_nonfinite=True)
    torch.testing.assert_close(
        utils.clip_grad_norm_(given, 1, order), torch.tensor(value), equal_nan=True
    )
    assert given[0].grad[3].isnan()


def test_nothing_waits_for_a_device():
    """A meta tensor has no values to read."""
    weight = torch.zeros(5, device="meta", requires_grad=True)
    weight.grad = torch.ones_like(weight)
    assert utils.clip_grad_norm_(weight, 1).is_meta


def test_no_gradients():
    assert utils.clip_grad_norm_([torch.zeros(2)], 1) == 0
    with pytest.warns(UserWarning, match="empty generator"):
        assert utils.clip_grad_norm_(iter([]), 1) == 0


@pytest.mark.parametrize(
    "clip",
    [
        lambda given: torch.nn.utils.clip_grad_norm_(iter(given), 2),
        lambda given: torch.nn.utils.clip_grad.clip_grad_norm_(parameters=given, max_norm=2),
        lambda given: imported_earlier(given, max_norm=2, norm_type=2),
        lambda given: torch.nn.utils.clip_grads_with_norm_(
            given, 2, torch.nn.utils.get_total_norm([x.grad for x in given[:3]])
        ),
    ],
)
def test_the_patch_covers_torchs(clip):
    lost, kept = parameters(3e22), parameters(3e22)
    clip(lost)
    with safefft.patch():
        clip(kept)
    assert not flat(lost).any()
    assert flat(kept).norm().item() == pytest.approx(2)
