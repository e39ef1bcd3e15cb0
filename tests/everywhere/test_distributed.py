"""Two gloo processes over loopback: DDP, FSDP2 and DTensor give one process's results."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import safefft

from ..table import OPS, evaluate

ROOT = Path(__file__).parents[2]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stft = safefft.nn.STFT(32, 8, window=nn.Parameter(torch.hann_window(32) + 0.1))
        self.conv = safefft.nn.SpectralConv(17, 17, 4)
        self.loss = safefft.nn.CompressedSpectralLoss(n_fft=32, hop_length=8)

    def forward(self, x, target):
        magnitude, phase = safefft.to_polar(self.stft(x))
        spectrum = safefft.polar(magnitude * self.conv(magnitude).sigmoid(), phase)
        return self.loss(self.stft.inverse(spectrum, x.shape[-1]), target)


def check_data_parallel(wrap):
    model, (x, target) = Model().double(), torch.randn(2, 4, 200, dtype=torch.float64)
    x[1, 90:] = 0
    whole = copy.deepcopy(model)
    whole(x, target).backward()
    mine = slice(2 * dist.get_rank(), 2 * dist.get_rank() + 2)
    wrapped = wrap(model)
    wrapped(x[mine], target[mine]).backward()
    for part, expected in zip(model.parameters(), whole.parameters(), strict=True):
        gradient = part.grad.full_tensor() if hasattr(part.grad, "full_tensor") else part.grad
        torch.testing.assert_close(gradient, expected.grad)


def ddp(mesh):
    check_data_parallel(nn.parallel.DistributedDataParallel)


def fsdp2(mesh):
    from torch.distributed.fsdp import fully_shard

    check_data_parallel(lambda model: fully_shard(model, mesh=mesh))


def assert_sharded(function, stock, inputs, placements, result, mesh):
    from torch.distributed.tensor import distribute_tensor

    parts = [distribute_tensor(x, mesh, [p]) for x, p in zip(inputs, placements, strict=True)]
    grad = torch.randn_like(stock(*inputs))
    got = evaluate(function, parts, distribute_tensor(grad, mesh, [result]))
    assert got[0].placements == (result,)
    torch.testing.assert_close([y.full_tensor() for y in got], list(evaluate(stock, inputs, grad)))


def dtensor(mesh):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.debug import CommDebugMode

    # Three rows on two processes: the shards are uneven.
    for op in OPS:
        inputs = op.example(3, 4)
        assert_sharded(op.call, op.stock, inputs, [Shard(0)] * len(inputs), Shard(0), mesh)

    # One process has no row of the second gradient.
    for dtype, size in (torch.float32, 1e25), (torch.float64, 1e200), (torch.float16, 1e4):
        grads = [(torch.randn(n, 4, dtype=torch.float64) * size).to(dtype) for n in (3, 1)]
        weights = [distribute_tensor(torch.zeros_like(g), mesh, [Shard(0)]) for g in grads]
        for weight, grad in zip(weights, grads, strict=True):
            weight.grad = distribute_tensor(grad.clone(), mesh, [Shard(0)])
        norm = safefft.nn.utils.clip_grad_norm_(weights, 1).full_tensor()
        whole = torch.cat(grads).double() / size
        torch.testing.assert_close(norm, (whole.norm() * size).to(norm.dtype))
        clipped = torch.cat([weight.grad.full_tensor() for weight in weights])
        torch.testing.assert_close(clipped, (whole / whole.norm()).to(dtype))

    x, row, window = (
        torch.rand(shape, dtype=torch.float64) + 1 for shape in ((3, 20), (20,), (8,))
    )
    for placements, result in (
        ([Shard(0), Replicate()], Shard(0)),
        ([Replicate(), Shard(0)], Shard(1)),
    ):
        assert_sharded(safefft.hypot, torch.hypot, [x, row], placements, result, mesh)

    spectrum = torch.stft(x, 8, window=window, return_complex=True).contiguous()
    along_last = [
        (lambda lib, x: lib.fft.irfft(lib.fft.rfft(x, 24)), [x]),
        (lambda lib, x, w: lib.stft(x, 8, window=w, return_complex=True), [x, window]),
        (lambda lib, z, w: lib.istft(z, 8, window=w), [spectrum, window]),
        (lambda lib, x: lib.linalg.vector_norm(x, dim=1), [x]),
        (lambda lib, x: lib.nn.functional.normalize(x), [x]),
    ]
    for call, inputs in along_last:
        ours, stock = (lambda *xs, lib=lib, call=call: call(lib, *xs) for lib in (safefft, torch))
        for given, result in ((Shard(0), Shard(0)), (Shard(1), Replicate())):
            placements = [given, Replicate()][: len(inputs)]
            assert_sharded(ours, stock, inputs, placements, result, mesh)

    sharded = distribute_tensor(x, mesh, [Shard(0)])
    with CommDebugMode() as communication:
        safefft.angle(safefft.fft.rfft(safefft.abs(safefft.stft(sharded, 8, window=window))))
    assert communication.get_total_counts() == 0


def dtensor_layers(mesh):
    from torch.distributed.tensor import Shard, distribute_tensor

    x, target = torch.randn(2, 4, 600, dtype=torch.float64)
    stft = safefft.nn.STFT(64)
    for layer in (lambda x: stft.inverse(stft(x), 600), safefft.nn.MelSpectrogram(n_mels=8)):
        assert_sharded(layer, layer, [x], [Shard(0)], Shard(0), mesh)
    names = "MultiResolutionSTFTLoss", "CompressedSpectralLoss", "PhaseLoss", "SISDRLoss"
    losses = [getattr(safefft.nn, n)(reduction=r) for n in names for r in ("mean", "clip")]
    losses.append(safefft.nn.STFTLoss(64, 16, 64, w_phs=1, w_complex=1))
    for loss in losses:
        got = evaluate(loss, [distribute_tensor(v, mesh, [Shard(0)]) for v in (x, target)])
        torch.testing.assert_close(
            [y.full_tensor() for y in got], list(evaluate(loss, [x, target]))
        )


def test_two_processes(tmp_path):
    """One launch for all the checks, since starting takes most of the time."""
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, "-m", __name__, (tmp_path / "store").as_uri()]
    ranks = [
        subprocess.Popen([*command, str(rank)], cwd=ROOT, env=environment, stderr=subprocess.PIPE)
        for rank in range(2)
    ]
    try:
        errors = [rank.communicate(timeout=240)[1].decode() for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0], "\n".join(errors)


if __name__ == "__main__":
    store, rank = sys.argv[1:]
    dist.init_process_group("gloo", store, rank=int(rank), world_size=2)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
    for check in (ddp, fsdp2, dtensor, dtensor_layers):
        check(mesh)
    dist.barrier()
    dist.destroy_process_group()
