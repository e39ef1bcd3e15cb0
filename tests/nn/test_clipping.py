"""`clip_grad_norm_` is torch's, with a norm that cannot overflow."""

import math

import pytest
import torch
from torch.nn.utils import clip_grad_norm_ as imported_earlier

import safefft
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


@pytest.fixture(params=[True, False], ids=["as on a CPU", "as on a GPU"])
def device_kind(request, monkeypatch):
    if not request.param:
        monkeypatch.setattr(utils, "is_readable", lambda _: False)
        monkeypatch.setattr(utils, "_MOST_COPIED", 100)


@pytest.mark.usefixtures("device_kind")
@pytest.mark.parametrize("order", [2, 1, 3, "inf", 0.5])
@pytest.mark.parametrize("scale", [0, 1e-3, 1e3])
def test_ordinary_gradients_are_clipped_as_in_torch(order, scale):
    ours, theirs = parameters(scale), parameters(scale)
    norm = utils.clip_grad_norm_(iter(ours), 2, order)
    torch.testing.assert_close(
        norm, torch.nn.utils.clip_grad_norm_(theirs, 2, order), rtol=0, atol=0
    )
    torch.testing.assert_close(flat(ours), flat(theirs), rtol=3e-7, atol=0)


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
