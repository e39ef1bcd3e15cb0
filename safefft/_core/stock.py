"""torch's own versions of the calls that `safefft.patch` replaces, bound before any patch."""

import torch

abs = torch.abs
acos = torch.acos
angle = torch.angle
asin = torch.asin
atan2 = torch.atan2
div = torch.div
exp = torch.exp
hypot = torch.hypot
log = torch.log
log2 = torch.log2
log10 = torch.log10
norm = torch.norm
pow = torch.pow
rsqrt = torch.rsqrt
sgn = torch.sgn
sigmoid = torch.sigmoid
sqrt = torch.sqrt
linalg_norm = torch.linalg.norm
vector_norm = torch.linalg.vector_norm

fft = torch.fft.fft
ifft = torch.fft.ifft
rfft = torch.fft.rfft
irfft = torch.fft.irfft
hfft = torch.fft.hfft
fftn = torch.fft.fftn
ifftn = torch.fft.ifftn
rfftn = torch.fft.rfftn
irfftn = torch.fft.irfftn
hfftn = torch.fft.hfftn
fftshift = torch.fft.fftshift
ifftshift = torch.fft.ifftshift
fftfreq = torch.fft.fftfreq
rfftfreq = torch.fft.rfftfreq
