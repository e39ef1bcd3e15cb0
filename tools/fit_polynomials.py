"""Fit the kernels' polynomials: `python tools/fit_polynomials.py > csrc/formulas/polynomials.h`."""

from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

mp.mp.dps = 60


class Fit(NamedTuple):
    name: str
    meaning: str
    function: Callable[[mp.mpf], mp.mpf]
    low: float
    high: float
    terms: tuple[int, int]  # for float and for double


# A range-reduced angle overshoots π/4 a little when its quadrant was rounded the other way.
QUARTER_TURN_SQUARED = 0.81**2

FITS = [
    Fit(
        "atan_polynomial",
        "atan(a) = a + a³·P(a²)",
        lambda s: (mp.atan(mp.sqrt(s)) / mp.sqrt(s) - 1) / s,
        0,
        1,
        (9, 21),
    ),
    Fit(
        "sin_polynomial",
        "sin(a) = a + a³·P(a²)",
        lambda s: (mp.sinc(mp.sqrt(s)) - 1) / s,
        0,
        QUARTER_TURN_SQUARED,
        (4, 7),
    ),
    Fit(
        "cos_polynomial",
        "cos(a) = 1 + a²·P(a²)",
        lambda s: (mp.cos(mp.sqrt(s)) - 1) / s,
        0,
        QUARTER_TURN_SQUARED,
        (4, 7),
    ),
    Fit(
        "log2_polynomial",
        "log2((1 + a)/(1 − a)) = a·P(a²)",
        lambda s: 2 * mp.atanh(mp.sqrt(s)) / mp.sqrt(s) / mp.ln2,
        0,
        0.172**2,
        (4, 8),
    ),
    Fit("exp2_polynomial", "2^x = 1 + x·P(x)", lambda x: (2**x - 1) / x, -0.51, 0.51, (6, 12)),
]


def definition(fit: Fit, ctype: str, terms: int) -> str:
    exact = mp.chebyfit(fit.function, [fit.low, fit.high], terms)
    rounded = [float(np.float32(c)) if ctype == "float" else float(c) for c in exact]
    grid = mp.linspace(fit.low + mp.mpf("1e-9"), fit.high, 2000)
    error, worst = max((abs(mp.polyval(rounded, x) - fit.function(x)), x) for x in grid)
    literals = [f"{c:.9e}f" if ctype == "float" else f"{c:.17e}" for c in reversed(rounded)]
    rows = [", ".join(literals[i : i + 3]) for i in range(0, terms, 3)]
    body = ",\n                ".join(rows)
    return (
        f"// {fit.meaning}. On [{fit.low:.3g}, {fit.high:.3g}], "
        f"P is off by at most {float(error):.1e}, at {float(worst):.3f}.\n"
        f"SAFEFFT_INLINE {ctype} {fit.name}({ctype} x) {{\n  return horner(x, {body});\n}}\n"
    )


def main() -> None:
    print("// Chebyshev fits, written by tools/fit_polynomials.py. Do not edit.")
    print('#pragma once\n\n#include "scalar.h"\n\nnamespace safefft {\n')
    for fit in FITS:
        for ctype, terms in zip(("float", "double"), fit.terms, strict=True):
            print(definition(fit, ctype, terms))
    print("}  // namespace safefft")


if __name__ == "__main__":
    main()
