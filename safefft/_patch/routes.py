"""Which of torch's attributes the patch replaces, and how each call reaches safefft."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import fft, legacy
from .._core.arguments import FLOATING, HALF, widened
from .._pointwise.arithmetic import div
from .._spectral.istft import istft
from .._spectral.stft import stft
from ..nn import utils
from .policy import POLICIES, Condition, Policy, always, copy_to_keep, if_complex, takes_eps

Function = Callable[..., Any]


class Settings(NamedTuple):
    eps: float | None
    legacy: bool
    chop: bool


def _are_ours_to_take(*arguments: Any) -> bool:
    """Whether some are floating, all tensors dense, and none a subclass with its own functions."""
    floating = False
    for x in arguments:
        if not isinstance(x, Tensor):
            continue
        if type(x) is not Tensor and type(x) is not torch.nn.Parameter:
            handler = getattr(type(x).__torch_function__, "__func__", None)
            if handler is not None and handler is not Tensor.__torch_function__.__func__:  # type: ignore[attr-defined]
                return False
        if x.layout is not torch.strided or x.is_nested:
            return False
        floating = floating or x.dtype in FLOATING
    return floating


class Route(NamedTuple):
    parameters: list[inspect.Parameter]  # those that torch's function and ours share
    when: Condition  # a quick test of a call's arguments
    run: Function  # of the settings, torch's own function and the caller's arguments
    can_take: Condition = _are_ours_to_take  # a slower test, of their values in order


def routes() -> Iterator[tuple[Any, str, Route]]:
    """Each attribute to replace: its owner, its name, and its route."""
    for policy in POLICIES:
        added = ["eps"] if takes_eps(policy.function) else []
        route = Route(_parameters(policy.function, *added), policy.when, _op(policy))
        for name in policy.replaces:
            yield from _attributes(name, route)
        if policy.function is div:
            yield Tensor, "__rtruediv__", Route(route.parameters[:2], if_complex, _reflected(route))

    for name in fft.__all__:
        if "dct" not in name and not inspect.isbuiltin(ours := getattr(fft, name)):
            route = Route(_parameters(ours, "centered", "chop"), always, _transform(ours))
            yield from _attributes(f"fft.{name}", route)
    yield from _attributes("stft", Route(_parameters(stft, "padding", "chop"), always, _stft))
    yield from _attributes("istft", Route(_parameters(istft, "padding", "strict"), always, _istft))

    for name in utils.__all__:
        route = Route(_parameters(getattr(utils, name)), always, _as_it_is(name), always)
        yield from _attributes(f"nn.utils.{name}", route)
        yield from _attributes(f"nn.utils.clip_grad.{name}", route)


def _attributes(name: str, route: Route) -> Iterator[tuple[Any, str, Route]]:
    *modules, last = name.split(".")
    for owner in [functools.reduce(getattr, modules, torch)] if modules else [torch, Tensor]:
        if hasattr(owner, last):
            yield owner, last, route


def _parameters(function: Function, *added: str) -> list[inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return [p for p in parameters if p.name not in ("out", *added)]


def _op(policy: Policy) -> Function:
    tapers, has_eps = policy.tapers, takes_eps(policy.function)
    usual = policy.patched or policy.function

    def run(settings: Settings, stock: Function, *args: Any, **kwargs: Any) -> Tensor:
        ours, options = (settings.chop and policy.chopped) or usual, kwargs
        if has_eps and settings.eps is not None and tapers(*args, **kwargs):
            options = {**kwargs, "eps": settings.eps}
        if HALF.isdisjoint([getattr(x, "dtype", None) for x in args]):
            return ours(*args, **options)
        # In half precision autocast and complex32 come in, so ask torch for its dtype.
        samples = [
            x.detach().new_ones((1,) * x.dim()) if isinstance(x, Tensor) else x for x in args
        ]
        try:
            dtype = stock(*samples, **kwargs).dtype
        except RuntimeError:  # torch has no such kernel, so no code depends on its dtype
            return ours(*args, **options)
        if dtype not in HALF:
            args = tuple([widened(x) if isinstance(x, Tensor) else x for x in args])
        return ours(*args, **options).to(dtype)

    return run


def _reflected(division: Route) -> Function:
    def run(settings: Settings, stock: Function, divisor: Tensor, number: Any) -> Tensor:
        # torch multiplies by the reciprocal, and so saves no divisor.
        return division.run(settings, lambda a, b: stock(b, a), number, copy_to_keep(divisor))

    return run


def _as_it_is(name: str) -> Function:
    return lambda settings, stock, *args, **kwargs: getattr(utils, name)(*args, **kwargs)


def _in_torchs_dtype(
    ours: Function, stock: Function, input: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    result = ours(input, *args, **kwargs)
    if input.dtype not in HALF or input.is_cpu:
        return result
    # torch has half transforms on some accelerators at some lengths, so only a real try tells.
    try:
        return result.to(stock(input.detach(), *args, **kwargs).dtype)
    except RuntimeError:
        return result


def _transform(ours: Function) -> Function:
    def run(settings: Settings, stock: Function, *args: Any, **kwargs: Any) -> Tensor:
        chosen = functools.partial(ours, chop=True) if settings.chop else ours
        return _in_torchs_dtype(chosen, stock, *args, **kwargs)

    return run


def _stft(settings: Settings, stock: Function, *args: Any, **kwargs: Any) -> Tensor:
    """Real input with no `return_complex` is an error in torch today, so it comes from old code."""
    return_complex = args[9] if len(args) > 9 else kwargs.get("return_complex")
    if return_complex is not None or if_complex(*args, **kwargs):
        return _transform(stft)(settings, stock, *args, **kwargs)
    if settings.legacy:
        return legacy.stft(*args, **kwargs, chop=settings.chop)
    raise RuntimeError(
        "stft requires the return_complex parameter be given for real inputs. If this is old code "
        "that expects real pairs in a last dimension of 2, use safefft.patch(legacy=True), or "
        "`run --legacy`."
    )


def _istft(settings: Settings, stock: Function, *args: Any, **kwargs: Any) -> Tensor:
    return _in_torchs_dtype(functools.partial(istft, strict=True), stock, *args, **kwargs)
