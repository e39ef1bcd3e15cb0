"""Draw docs/guard.png: the size of three gradients against |z|, torch's beside ours."""

from pathlib import Path

import matplotlib.pyplot as plt
import torch

import safefft

PANELS = {
    "angle(z)": (torch.angle, safefft.angle),
    "abs(z) ** 0.3": (lambda z: z.abs() ** 0.3, lambda z: safefft.abs_pow(z, 0.3)),
    "sgn(z).real": (lambda z: z.sgn().real, lambda z: safefft.sgn(z).real),
}


def main() -> None:
    sizes = torch.logspace(-44, 38, 833, dtype=torch.float64)
    z = (sizes * (0.6 + 0.8j)).to(torch.complex64).requires_grad_()
    figure, panels = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
    for panel, (title, functions) in zip(panels, PANELS.items(), strict=True):
        stock, ours = (torch.autograd.grad(f(z).sum(), z)[0].cdouble().abs() for f in functions)
        good = stock.isfinite() & (stock > 0)
        panel.loglog(sizes, stock.where(good, torch.nan), color="0.75", lw=6, label="torch")
        panel.loglog(sizes, ours, color="C0", label="safefft")
        band = {"transform": panel.get_xaxis_transform(), "alpha": 0.2, "lw": 0}
        panel.fill_between(
            sizes, 0, 1, ~stock.isfinite(), color="C3", label="torch: NaN or inf", **band
        )
        panel.fill_between(sizes, 0, 1, stock == 0, color="C1", label="torch: 0", **band)
        panel.axvline(1e-18, color="k", ls=":", lw=1, label="eps")
        panel.set(title=title, xlabel="|z|, in float32", xlim=(1e-44, 1e38), ylim=(1e-40, 1e36))
    panels[0].set_ylabel("size of the gradient")
    panels[1].legend(loc="upper right")
    figure.savefig(Path(__file__).parents[1] / "docs" / "guard.png", dpi=80)


if __name__ == "__main__":
    main()
