"""Carry the tracer to what a TorchFunctionMode does not see by itself.

That is other threads, the modules that are running, custom Functions, autograd's engine,
optimizer steps and compiled code.
"""

from __future__ import annotations

import concurrent.futures.thread
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.autograd.function import Function
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .._core import torch_internals
from .._patch.swap import swapped
from .calls import Op
from .sites import Scope, Site, current_site

if TYPE_CHECKING:
    from .tracer import Tracer


class _Thread(threading.local):
    attached = paused = in_our_op = False
    scope: Scope | None = None
    started_at: Site | None = None


class Hooks:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self.thread = _Thread()
        self.installed = ExitStack()  # closing it takes everything out again

    def site(self) -> Site:
        return current_site(self.thread.scope, self.thread.started_at)

    @contextmanager
    def this_thread(self) -> Iterator[None]:
        with ExitStack() as stack:
            if not self.thread.attached:
                self.thread.attached = True
                stack.callback(setattr, self.thread, "attached", False)
                stack.enter_context(self.mode_on())
            stack.callback(self.resume)
            yield

    def pause(self) -> None:
        """Take the mode off this thread: even passing an op through it costs microseconds."""
        if torch_internals.current_function_mode() is self._tracer:
            self.thread.paused = True
            torch_internals.pop_function_mode()

    def resume(self) -> None:
        """Undo `pause`. Modules and the block's end call this too, in case a step has raised."""
        if self.thread.paused:
            self.thread.paused = False
            torch_internals.push_function_mode(self._tracer)

    def mode_on(self) -> AbstractContextManager[Any]:
        """Turn the mode on if it is off, as it is while it handles `Tensor.backward`."""
        is_on = self._tracer in torch_internals.function_modes()
        return nullcontext() if is_on else self._tracer

    def install(self) -> None:
        tracer = self._tracer
        engine_owner, engine_name, engine = torch_internals.replaceable("run_backward")
        call_owner, call_name, call = torch_internals.replaceable("module_call")
        # Until torch 2.13, `Function.apply` is Python and ends in its base class, even where it
        # was bound to a name long ago. From 2.14 it is C, and only a fresh look-up can be caught.
        apply = vars(torch_internals.FunctionBase)["apply"]
        is_in_c = vars(Function)["apply"] is apply
        owner = Function if is_in_c else torch_internals.SingleLevelFunction
        for context in (
            # A compiled graph has no lines to blame.
            torch.compiler.set_stance("force_eager"),
            swapped(engine_owner, engine_name, functools.partial(tracer.backward, engine)),
            swapped(call_owner, call_name, self._module_call(call)),
            swapped(owner, "apply", classmethod(self._function_apply(apply))),
            swapped(threading.Thread, "start", self._thread_start(threading.Thread.start)),
            swapped(ThreadPoolExecutor, "submit", self._pool_submit(ThreadPoolExecutor.submit)),
            register_optimizer_step_pre_hook(tracer.before_step),
            register_optimizer_step_post_hook(lambda *_: self.resume()),
        ):
            self.installed.enter_context(context)

    def _module_call(self, call: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(call)
        def traced(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if not self._tracer.options:  # `Module.compile` keeps hold of this function
                return call(module, *args, **kwargs)
            outer = self.thread.scope
            self.thread.scope = Scope(module, outer)
            try:
                if self.thread.attached:
                    self.resume()
                    return call(module, *args, **kwargs)
                with self.this_thread():
                    return call(module, *args, **kwargs)
            finally:
                self.thread.scope = outer

        return traced

    def _function_apply(self, unbound: Any) -> Callable[..., Any]:
        def traced(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
            apply = unbound.__get__(None, cls)
            if self._tracer not in torch_internals.function_modes():  # it is part of an op
                return apply(*args, **kwargs)
            return self._tracer.watch(Op(cls.__name__, custom=True), apply, args, kwargs)

        return traced

    def _thread_start(self, start: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(start)
        def traced(thread: threading.Thread) -> None:
            # A pool's threads outlive the block, so their tasks are traced instead.
            if getattr(thread, "_target", None) is not concurrent.futures.thread._worker:
                run = self._handed_over(thread.run)

                def run_once() -> None:
                    del thread.run
                    run()

                thread.run = run_once  # type: ignore[method-assign]
            start(thread)

        return traced

    def _pool_submit(self, submit: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(submit)
        def traced(pool: ThreadPoolExecutor, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
            return submit(pool, self._handed_over(fn), *args, **kwargs)

        return traced

    def _handed_over(self, task: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap `task` to run traced on another thread, as part of this thread's module."""
        scope, site = self.thread.scope, self.site()

        def run(*args: Any, **kwargs: Any) -> Any:
            self.thread.scope, self.thread.started_at = scope, site
            try:
                with self.this_thread():
                    return task(*args, **kwargs)
            finally:
                self.thread.scope = self.thread.started_at = None

        return run
