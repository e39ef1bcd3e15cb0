// The GPU's twins of the tasks in csrc/cpu/sweep_tasks.h.
#pragma once

#include "../formulas/losses.h"
#include "sweep.cuh"

namespace safefft::cuda {

// Writes the spectra.
template <unsigned Size>
struct Analysis : Task<Size> {
  static constexpr int slopes = 0;
  static constexpr bool takes_gains = true;
  struct Options {
    double edge;
  };
  float edge;

  SAFEFFT_INLINE Analysis(const Options& options, const Group<Size>&)
      : edge(narrow<float>(options.edge)) {}

  SAFEFFT_INLINE void run(const Group<Size>& g) {
    if (!g.is_owned(g.slot())) return;
    Point* out = g.job.analysed + (g.row * g.job.frames + g.first) * g.bins;
    g.in_order(1, g.bins, [&](unsigned, unsigned first, unsigned step, Index offset) {
      out[offset] = weigh(Point(g.x()(first, step)), first, step);
    });
  }

  // The bin first + step. For most steps the compiler sees that it is no edge.
  SAFEFFT_INLINE Complex<float> weigh(Complex<float> z, unsigned first, unsigned step) const {
    bool may_be_edge = step == 0 || step + Group<Size>::team > Size / 2;
    return may_be_edge ? weighed<float>(z, first + step, Size, 1, edge) : z;
  }
};

// Reads the spectra as its slopes.
template <unsigned Size>
struct Synthesis : Analysis<Size> {
  static constexpr int signals = 0, slopes = 1;
  using Analysis<Size>::Analysis;

  SAFEFFT_INLINE void run(const Group<Size>& g) {
    const Index* strides = g.job.spectrum.strides;
    const float2* in = reinterpret_cast<const float2*>(&g.job.spectrum(g.row, g.first, 0));
    auto read = [&](unsigned slot, unsigned first, unsigned step, Index offset) {
      float2 z = __ldg(in + offset);
      g.signal(0, slot)(first, step) = this->weigh({z.x, z.y}, first, step);
    };
    g.in_order(strides[2], strides[1], read);
  }
};

// filters·|x|^p; or, given that one's gradient, the slope by x.
template <unsigned Size>
struct Spectrogram : Task<Size> {
  struct Options {
    double p, eps;
  };
  Number p;
  float eps;
  int whole;  // p, if that is 1 or 2, which need no logarithm

  SAFEFFT_INLINE Spectrogram(const Options& options, const Group<Size>&)
      : p{options.p},
        eps(narrow<float>(options.eps)),
        whole(bits(options.p) == bits(2.0) ? 2 : bits(options.p) == bits(1.0)) {}

  SAFEFFT_INLINE void run(const Group<Size>& g) { g.job.gradient ? pull(g) : raise(g); }

  SAFEFFT_INLINE void raise(const Group<Size>& g) {
    float* powers = g.spare(g.slot());
    Power<float> half = Power<float>::half_of(p.value);
    g.share(g.bins, [&](unsigned bin) {
      Point z = g.x()[bin];
      if (whole == 2) powers[bin] = dot(z, z);
      else if (whole == 1) powers[bin] = Split<float>(kAny, z).magnitude;
      else powers[bin] = rounded(pow(kAny, Split<float>(kAny, z).square, half));
    });
    __syncthreads();
    auto power = [&](unsigned bin) { return powers[bin]; };
    g.share(g.is_owned(g.slot()) ? g.job.outputs : 0, [&](unsigned i) {
      g.job.output(g.row, i, g.first + int(g.slot())) =
          g.job.bands ? g.filters().of_band.dot(i, power) : power(i);
    });
  }

  SAFEFFT_INLINE void pull(const Group<Size>& g) {
    const Index* strides = g.job.grad.strides;
    const float* in = &g.job.grad(g.row, 0, g.first);
    auto read = [&](unsigned slot, unsigned first, unsigned step, Index offset) {
      g.spare(slot)[first + step] = first + step < unsigned(g.job.grads) ? __ldg(in + offset) : 0;
    };
    g.in_order(strides[1], strides[2], read);
    __syncthreads();
    auto given = [&](unsigned i) { return g.spare(g.slot())[i]; };
    g.share(g.bins, [&](unsigned bin) {
      float grad = g.job.bands ? g.filters().of_bin.dot(bin, given) : given(bin);
      Point z = g.x()[bin];
      if (whole == 2) z = (z + z) * grad;
      else if (whole == 1) formulas::abs_backward<kAny, float>(grad, z, {eps}, z);
      else formulas::abs_pow_backward<kAny, float>(grad, z, {eps}, p, z);
      g.x()[bin] = z;
    });
  }
};

}  // namespace safefft::cuda
