"""`safefft.trace()`: puts the watchers of this package around every op and backward pass."""

from __future__ import annotations

import math
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode

from .._core import torch_internals
from .._patch.block import Block, Switch
from .backward import BackwardPass
from .calls import Call, Op, in_backward, op_of
from .faults import Cause, Fault, most_to_blame
from .forward import Origins
from .hooks import Hooks
from .inplace import Write, Writes, explain_leaf_write, explain_overwrite
from .missing_grad import explain_missing_graph, history
from .replay import report
from .round_off import TRANSFORMS, Pauses, spectrum_of
from .sites import Owner, Site, owner_of
from .stalls import spike_warning
from .tapers import taper_warning
from .values import grad_fn_of, is_dense, is_finite, tensors_in

# Reading one of these off a scalar that is in a graph is how a program looks at its loss.
_READS_THE_LOSS = frozenset({"item", "isnan", "isinf", "isfinite"})


class _Options(NamedTuple):
    action: str
    replay_dir: str | os.PathLike[str] | None


def trace(
    action: Literal["raise", "warn"] = "raise",
    *,
    replay_dir: str | os.PathLike[str] | None = None,
) -> Block:
    """Find the op that first made a NaN or an infinity. A context manager, or a decorator.

    Only a fault that reaches the loss or a leaf's gradient is reported, so masks of `-inf` and
    `GradScaler`'s overflows pass. In a block with no backward pass, any that is not masked out
    again is reported when the block ends. Autograd's errors about in-place writes gain the lines
    at fault. A gradient large enough to ruin Adam or clipping, one that comes from an FFT's
    round-off, an input that lies mostly under an op's `eps`, and zeros through which nothing
    learns, each get a `RuntimeWarning`, once for each line.

    Args:
        action: `"raise"` raises `NonFiniteError`; `"warn"` warns once for each line and goes on.
        replay_dir: Where to save the script that repeats the failure, which may hold the op's
            inputs and weights. Without it, only a script of at most 16 numbers is saved, in the
            directory for temporary files.

    >>> import torch, safefft
    >>> z = torch.tensor([1, 3e-25j], requires_grad=True)
    >>> try:
    ...     with safefft.trace():
    ...         z.angle().sum().backward()
    ... except safefft.NonFiniteError as error:
    ...     error.op, error.direction, error.index
    ('angle', 'backward', (1,))
    """
    if action not in ("raise", "warn"):
        hint = "; as a decorator, write @safefft.trace()" if callable(action) else ""
        raise ValueError(f"trace: action must be 'raise' or 'warn', not {action!r}{hint}")
    if not isinstance(replay_dir, (str, os.PathLike, type(None))):
        raise TypeError(f"trace: replay_dir must be a path, not {type(replay_dir).__name__}")
    return Block("trace", lambda: _tracing(_Options(action, replay_dir)))


_lock = threading.Lock()
_tracer: Tracer | None = None


@contextmanager
def _tracing(options: _Options) -> Iterator[Switch]:
    """Blocks that nest or overlap share one tracer, and the newest one's options hold."""
    tracer, passes = Tracer(), 0

    @contextmanager
    def on() -> Iterator[None]:
        global _tracer
        nonlocal tracer, passes
        with _lock:
            if _tracer is None:
                tracer.hooks.install()
            _tracer = tracer = _tracer or tracer
            tracer.options.append(options)
        before = tracer.passes
        try:
            with tracer.hooks.this_thread():
                yield
        finally:
            passes += tracer.passes - before
            with _lock:
                tracer.options.remove(options)
                if not tracer.options:
                    _tracer = None
                    tracer.hooks.installed.close()

    try:
        yield on
    except Exception:
        if not passes:  # the program may have died of the fault, in a check of its own
            tracer.report_loose(options._replace(action="warn"))
        raise
    if not passes:
        tracer.report_loose(options)


class Tracer(TorchFunctionMode):
    """Sees every op, and is told of every backward pass and optimizer step."""

    def __init__(self) -> None:
        self.options: list[_Options] = []
        self.passes = 0
        self.hooks = Hooks(self)
        self._writes = Writes()
        self._origins = Origins(self._writes)
        self._running: list[BackwardPass] = []
        self._warned: set[object] = set()
        self._pauses = Pauses()

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        op = op_of(func)
        if op.inert:
            return func(*args, **kwargs)
        caller = owner_of(sys._getframe(1).f_code.co_filename)
        # An optimizer's step is watched as a whole, and so is the backward of one of our ops.
        if caller is Owner.OPTIMIZER or (caller is Owner.SAFEFFT and in_backward()):
            return func(*args, **kwargs)
        return self.watch(op, func, tuple(args), kwargs, caller)

    @property
    def _can_look(self) -> bool:
        """Under a transform or another tracer, tensors hold no numbers or our ops would count."""
        return bool(self.options) and not (
            self.hooks.thread.in_our_op  # which may differentiate a user's function for itself
            or torch_internals.transforms_active()
            or torch_internals.dispatch_stack_size()
            or torch_internals.is_jit_tracing()
            or torch_internals.is_torch_function_disabled()  # as it is during our own work
        )

    def watch(
        self,
        op: Op,
        func: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        caller: Owner | None = None,
    ) -> Any:
        """Run one op, and note what it did."""
        if not self._can_look:
            return func(*args, **kwargs)
        scope, site = self.hooks.thread.scope, self.hooks.site()
        with torch_internals.DisableTorchFunction():
            inputs = tensors_in((args, kwargs) if kwargs else args)
            in_place = op.in_place or kwargs.get("inplace") is True
            targets = tensors_in(args[:1] or inputs[:1]) if in_place else []
            copy = targets[0] if targets and op.pointwise else None
            scales_loss = caller is Owner.SCALER
            call = Call(op, func, args, kwargs, site, scales_loss=scales_loss, copy=copy)
            overwritten = [self._origins.of(t, site, scope) for t in targets if not is_finite(t)]
            if "out" in kwargs:
                targets += tensors_in(kwargs["out"])
            is_read = op.name in _READS_THE_LOSS and inputs and not inputs[0].dim()
            if is_read and grad_fn_of(inputs[0]):
                self._check_loss(inputs[0], site, masks_too=False)

        first_node, self.hooks.thread.in_our_op = torch_internals.next_node_number(), op.ours
        try:
            result = func(*args, **kwargs)
        except RuntimeError as error:
            if targets:
                with torch_internals.DisableTorchFunction():
                    _append(error, explain_leaf_write(error, call, targets[0], scope))
            raise
        finally:
            self.hooks.thread.in_our_op = False

        with torch_internals.DisableTorchFunction():
            outputs = targets or tensors_in(result)
            call.returns_several = isinstance(result, (tuple, list))
            call.tag(outputs, first_node)
            if op.name in TRANSFORMS and not op.custom and caller is not Owner.SAFEFFT:
                call.spectrum = spectrum_of(call, result, scope.module if scope else None)
            for target in filter(is_dense, targets):
                call.written.append(target.detach())
                call.tag(tensors_in(torch_internals.base_of(target)), first_node)
                self._writes.record(target, Write(str(op), site, call.time))
            if targets or not _is_view(outputs, inputs):
                self._origins.follow(call, outputs, scope, overwritten)
            if not in_backward():
                history.note_call(call, inputs, outputs)
                key = "taper", site.line, op.name
                is_due = op.ours and torch.is_grad_enabled() and key not in self._warned
                if is_due and (message := taper_warning(call)):
                    self._warn(key, message, site)
        return result

    def backward(
        self, engine: Callable[..., Any], roots: Sequence[Any], *args: Any, **kwargs: Any
    ) -> Any:
        """Run autograd's engine, for `backward` or for `torch.autograd.grad`."""
        if not self._can_look:
            return engine(roots, *args, **kwargs)
        seeds, retain_graph, _, inputs = args[:4]
        accumulates = kwargs["accumulate_grad"]
        site, losses = self.hooks.site(), tensors_in(roots)
        self.passes += 1
        is_nested = torch_internals.graph_task_id() != -1
        outer = self._running[-1] if is_nested and self._running else None
        with torch_internals.DisableTorchFunction():
            # Given a gradient, backward may start from any tensor, masks and all.
            spoiled = [self._check_loss(loss, site) for loss in losses if loss.numel() == 1]
            watched = BackwardPass(
                roots, seeds, self._origins, site, outer, retain_graph, self._pauses
            )
            history.note_backward(losses, watched.calls, site, accumulates)

        self._running.append(watched)
        try:
            # Checkpoints recompute, and custom Functions run Python, inside the engine.
            with watched.hooked(), self.hooks.mode_on():
                gradients = engine(roots, *args, **kwargs)
        except RuntimeError as error:
            with torch_internals.DisableTorchFunction():
                _append(error, explain_overwrite(error, watched.running, self._writes))
                _append(error, explain_missing_graph(error, losses))
            raise
        finally:
            self._running.remove(watched)

        with torch_internals.DisableTorchFunction():
            if accumulates:
                watched.check_leaves()
            else:
                watched.check_results(inputs, gradients)
            if not any(spoiled):
                self._conclude(watched, site)
        return gradients

    def before_step(self, optimizer: Optimizer, args: Sequence[Any], kwargs: Any) -> None:
        if not any(map(callable, (*args, *kwargs.values()))):  # a closure has to be watched
            self.hooks.pause()
        with torch_internals.DisableTorchFunction():
            self._writes.record_step(optimizer, self.hooks.site())

    def report_loose(self, options: _Options) -> None:
        if faults := list(self._origins.loose.values()):
            with torch_internals.DisableTorchFunction():
                self._report(most_to_blame(faults), options)

    def _check_loss(self, loss: Tensor, site: Site, masks_too: bool = True) -> bool:
        """Report the fault behind a loss that is not finite, and return whether there is one."""
        if is_finite(loss):
            return False
        fault = self._origins.of(loss.detach(), site)
        if fault.kind is not Cause.SCALED and (masks_too or fault.kind is not Cause.MASK):
            self._report(fault, self.options[-1])
        return True

    def _conclude(self, watched: BackwardPass, site: Site) -> None:
        self._origins.loose.clear()  # they have had their chance to do harm
        for spike in watched.spikes():
            call = spike.steepest if math.isfinite(spike.gain) else None
            where = call.site if call else site
            self._warn(("spike", where.line), spike_warning(spike.size, call, spike.gain), where)
        for call, message in watched.stalls.warnings(watched.idle_leaves()):
            self._warn(("zero", call.site.line), message, call.site)
        for call, message in watched.round_off.warnings if watched.round_off else ():
            self._warn(("round-off", call.site.line), message, call.site)
        if faults := [fault for fault in watched.faults if fault.kind is not Cause.SCALED]:
            self._report(most_to_blame(faults), self.options[-1])

    def _report(self, fault: Fault, options: _Options) -> None:
        self._origins.loose.clear()
        key = fault.op, fault.direction, fault.site and fault.site.line
        if options.action == "warn" and key in self._warned:
            return
        error = report(fault, options.replay_dir)
        if options.action == "raise":
            raise error
        self._warn(key, str(error), fault.site or self.hooks.site())

    def _warn(self, key: object, message: str, site: Site) -> None:
        if key not in self._warned:
            self._warned.add(key)
            warnings.warn_explicit(message, RuntimeWarning, *site.line)


def _is_view(outputs: list[Tensor], inputs: list[Tensor]) -> bool:
    """Whether the op handed back its input or a view of it, and so made no new numbers."""
    return bool(outputs and inputs) and torch_internals.is_alias_of(outputs[0], inputs[0])


def _append(error: RuntimeError, explanation: str | None) -> None:
    """Add to torch's message, so that code which catches or matches it still does."""
    if explanation and explanation not in str(error):
        error.args = (f"{error}\n\nsafefft.trace: {explanation}",)
