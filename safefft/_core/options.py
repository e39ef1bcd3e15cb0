"""Checks of the options that layers and their functions take."""

import math
from collections.abc import Collection
from typing import Any

from . import arguments
from .errors import ArgumentError


def choice(op: str, name: str, value: Any, choices: Collection[Any]) -> Any:
    if value not in choices:
        raise ArgumentError(f"{op}: {name} must be one of {tuple(choices)}, got {value!r}")
    return value


def count(op: str, name: str, value: Any, least: int = 1) -> int:
    value = arguments.integer(op, name, value)
    if value < least:
        raise ArgumentError(f"{op}: {name} must be at least {least}, got {value}")
    return value


def positive(op: str, name: str, value: Any) -> float:
    value = arguments.number(op, name, value)
    if not 0 < value < math.inf:
        raise ArgumentError(f"{op}: {name} must be positive and finite, got {value}")
    return value


def non_negative(op: str, name: str, value: Any) -> float:
    value = arguments.number(op, name, value)
    if not 0 <= value < math.inf:
        raise ArgumentError(f"{op}: {name} must be at least 0 and finite, got {value}")
    return value
