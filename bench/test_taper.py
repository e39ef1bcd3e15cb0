"""How far the tapered STFT loss's gradient is from auraloss's, and what that does to training.

It uses the speech example's network and clips, and is skipped without pocketsphinx-testdata.
"""

import auraloss
import pytest
import torch

from examples import speech_enhancement as example
from safefft import nn

FILES = sorted(example.SPEECH.glob("*.wav"))
pytestmark = pytest.mark.skipif(not FILES, reason="there is no speech")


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


def test_gradients(note):
    clips = [example.load(path)[0][:32000].double() for path in FILES]
    clean = torch.stack(clips)
    target = example.with_noise(clean, torch.Generator().manual_seed(0))
    padding = torch.arange(32000) < torch.linspace(16000, 32000, len(clips))[:, None]
    for title, mask in ("whole clips", 1), ("zero-padded clips", padding):
        x = (clean * mask).requires_grad_()
        peer, *ours = (torch.autograd.grad(f(x, target * mask), x)[0] for f in losses().values())
        gaps = [f"{(grad - peer).norm() / peer.norm():.2g}" for grad in ours]
        note(f"Gradient's distance from auraloss's on {title}, taper on and off: {gaps}")


def test_training(note):
    *clips, clean = (example.load(path)[0] for path in FILES)
    noisy = example.with_noise(clean, torch.Generator().manual_seed(-1))
    for name, loss in losses().items():
        models = [example.train(clips, loss, 200, seed, name) for seed in range(3)]
        scores = [example.si_sdr(model(noisy[None])[0].detach(), clean) for model in models]
        note(f"SI-SDR after 200 steps with {name}: " + ", ".join(f"{s:.2f}" for s in scores))
