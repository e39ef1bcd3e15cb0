"""Two ordinary models and a training loop, which neither trace nor patch may disturb."""

import math

import torch
import torch.nn.functional as F
from torch import nn


def classifier():
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Dropout(0.1),
        nn.Flatten(),
        nn.Linear(36, 3),
    )
    return model, torch.randn(16, 1, 8, 8), torch.randint(3, (16,))


class Transformer(nn.Module):
    """torch's encoder layer, then attention written by hand with the ops that the patch takes."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.head = nn.Linear(8, 5)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(6))

    def forward(self, tokens):
        h = self.layer(self.embed(tokens), self.mask)
        h = h / torch.sqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)
        keys = F.normalize(h, dim=-1)
        scores = (h / h.norm(dim=-1, keepdim=True)) @ keys.mT
        h = h + (scores + self.mask).softmax(-1) @ h
        h = h + scores.masked_fill(self.mask < 0, -math.inf).softmax(-1) @ h
        return self.head(h).softmax(-1).log().mT


def transformer():
    tokens = torch.randint(5, (4, 7))
    return Transformer(), tokens[:, :-1], tokens[:, 1:]


def train(make, steps):
    """The loss curve and the final weights."""
    torch.manual_seed(0)
    model, x, y = make()
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=1e-2), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses), model.state_dict()
