"""A small ptychography run from a flat start, as in an electron microscope."""

import torch


def phase_error(loss, seed, scale=1.0, steps=200):
    """The rms error in radians after Adam on `loss(phase, probe, counts, step)`."""
    generator, size, width, step = torch.Generator().manual_seed(seed), 40, 24, 4
    f = torch.fft.fftfreq(size)
    noise = torch.fft.fft2(torch.randn(size, size, generator=generator))
    truth = torch.fft.ifft2(noise * torch.exp(-(f[:, None] ** 2 + f**2) / 0.02)).real
    truth = truth / truth.std() / 2
    # A defocused aperture. Behind a flat object, the detector is dark outside its disc.
    k = torch.fft.fftfreq(width, dtype=torch.float64)
    square = k[:, None] ** 2 + k**2
    pupil = (square < 0.15**2) * torch.exp(30j * square) * scale
    probe = torch.fft.fftshift(torch.fft.ifft2(pupil, norm="ortho")).to(torch.complex64)
    counts = intensities(truth, probe, step)

    phase = torch.zeros(size, size, requires_grad=True)
    optimizer = torch.optim.Adam([phase], 0.05)
    for _ in range(steps):
        optimizer.zero_grad()
        (loss(phase, probe, counts, step) / scale**2).backward()
        optimizer.step()
    return (phase - truth)[11:-11, 11:-11].std().item()  # where the probe has been


def intensities(phase, probe, step):
    patches = torch.exp(1j * phase).unfold(0, len(probe), step).unfold(1, len(probe), step)
    return torch.fft.fft2(patches * probe, norm="ortho").abs().square()


def loss_with_an_epsilon(phase, probe, counts, step):
    expected = intensities(phase, probe, step)
    return (expected - counts * torch.log(expected + 1e-10)).sum()
