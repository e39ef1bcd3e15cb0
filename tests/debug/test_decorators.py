"""A decorated generator or coroutine is in the block while it runs, and only then."""

import asyncio
import inspect
import warnings

import pytest
import torch
from torch.overrides import _get_current_function_mode_stack

import safefft

STOCK = [torch.sqrt]  # in a list, where the patch does not find it
each = pytest.mark.parametrize("block", [safefft.patch, safefft.trace])


def is_on():
    return torch.sqrt not in STOCK or bool(_get_current_function_mode_stack())


@each
def test_a_generator(block):
    seen = []

    @block()
    def steps(first):
        """Its own."""
        try:
            seen.append((yield first, is_on()))
            yield is_on()
        except KeyError:
            yield "caught", is_on()
        finally:
            seen.append(is_on())
        return "done"

    assert inspect.isgeneratorfunction(steps)
    assert steps.__doc__ == "Its own."
    run = steps(3)
    assert [is_on(), next(run), is_on(), run.send("sent")] == [False, (3, True), False, True]
    assert [run.throw(KeyError()), is_on()] == [("caught", True), False]
    with pytest.raises(StopIteration, match="done"):
        next(run)
    closed, failed = steps(0), steps(0)
    next(closed), next(failed)
    closed.close()
    with pytest.raises(OSError, match="thrown"):
        failed.throw(OSError("thrown"))
    assert seen == ["sent", True, True, True]
    assert not is_on()


@each
def test_a_coroutine_and_an_async_generator(block):
    seen = []

    @block()
    async def task():
        await asyncio.sleep(0)
        return is_on()

    async def other():
        return is_on()

    @block()
    async def items():
        try:
            await asyncio.sleep(0)
            seen.append((yield is_on()))
            yield is_on()
        finally:
            await asyncio.sleep(0)
            seen.append(is_on())

    async def main():
        assert await asyncio.gather(task(), other(), task()) == [True, False, True]
        assert [(item, is_on()) async for item in items()] == [(True, False)] * 2
        run = items()
        assert [await anext(run), await run.asend("sent")] == [True, True]
        await run.aclose()

    assert inspect.iscoroutinefunction(task)
    assert inspect.isasyncgenfunction(items)
    asyncio.run(main())
    assert seen == [None, True, "sent", True]
    assert not is_on()


def steps(x):
    for _ in range(2):
        root = x.sqrt()
        yield
        yield torch.autograd.grad(root.sum(), x)[0].tolist()


def test_a_training_loop_that_yields():
    x = torch.tensor([0.0, 4], requires_grad=True)
    assert list(safefft.patch()(steps)(x)) == [None, [0, 0.25]] * 2
    with pytest.raises(safefft.NonFiniteError, match="sqrt made infinity"):
        list(safefft.trace()(steps)(x))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(safefft.trace("warn")(steps)(x))
    assert len(caught) == 1


def test_a_nan_may_be_masked_after_a_yield():
    @safefft.trace()
    def quotients(x, masks):
        quotient = x / x
        yield
        yield torch.where(x != 0, quotient, 0).item() if masks else None

    assert list(quotients(torch.zeros(()), True)) == [None, 0]
    with pytest.raises(safefft.NonFiniteError, match="div made NaN"):
        list(quotients(torch.zeros(()), False))
