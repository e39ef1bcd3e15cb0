"""How far the tapered STFT loss's gradient is from auraloss's, and what that does to training.

It uses the speech example's network and clips, and is skipped without pocketsphinx-testdata.
"""

import auraloss
import pytest
import torch

from examples import speech_enhancement as example
from safefft import nn

pytestmark = pytest.mark.skipif(not example.SPEECH.exists(), reason="there is no speech")


class WholeBatch(torch.nn.Module):
    """auraloss takes no lengths, so no loss here gets any."""

    def __init__(self, loss):
        super().__init__()
        self.loss = loss

    def forward(self, output, clean, lengths=None):
        return self.loss(output[:, None], clean[:, None])


def losses():
    ours = nn.MultiResolutionSTFTLoss
    named = {"auraloss": auraloss.freq.MultiResolutionSTFTLoss(), "taper=True": ours()}
    return {name: WholeBatch(f) for name, f in (named | {"taper=False": ours(taper=False)}).items()}


def distances(output, clean):
    """Of our gradients from auraloss's, with the taper and without."""
    x = output.detach().double().requires_grad_()
    peer, *ours = (torch.autograd.grad(f(x, clean.double()), x)[0] for f in losses().values())
    return " and ".join(f"{(grad - peer).norm() / peer.norm():.2g}" for grad in ours)


def test_the_taper(note):
    *clips, clean = (clip.samples for clip in example.files.clips(example.SPEECH))
    generator = torch.Generator().manual_seed(0)
    noisy = example.with_noise(clean, generator)
    for name, loss in losses().items():
        models = [example.train(clips, loss, 200, seed, name) for seed in range(3)]
        scores = [example.si_sdr(model(noisy[None])[0].detach(), clean) for model in models]
        note(f"SI-SDR after 200 steps with {name}: " + ", ".join(f"{s:.2f}" for s in scores))
        for model in models if name == "auraloss" else ():
            batch, targets, _ = example.padded_batch(clips, generator)
            whole, padded = (
                distances(model(noisy[None]), clean[None]),
                distances(model(batch), targets),
            )
            note(f"Distances from auraloss's gradient: {whole}; on padded clips, {padded}")
