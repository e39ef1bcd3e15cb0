// multiplier·log(max(x + offset, low)) − shift, where `low` follows from each clip's peak; or given
// `grad`, its slope. A block takes a clip. safefft/_spectral/decibels.py declares it.
#pragma once

#include "../formulas/frames.h"
#include "grid.cuh"

namespace safefft::cuda {

struct Decibels {
  static constexpr int threads = 1024;

  struct Parameters : Framing {
    Index rows, bands;  // a clip is (rows, frames, bands)
    Index rows_per_length;
    alignas(8) float multiplier, offset, shift;
    alignas(8) float least, share;  // `low` is the larger of the first, and that share of the peak
    const float *x, *grad;
    const Index* lengths;  // the frames past these give zeros
    float* out;
  };

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    // Calls visit(x, index, whether its frame counts) for this thread's share of the clip.
    auto each = [&](auto visit) {
      const int count = p.frames * p.bands, first = place.block * p.rows;
      for (int row = first; row < first + int(p.rows); ++row) {
        const Index* length = p.lengths ? p.lengths + row / int(p.rows_per_length) : nullptr;
        const int end = p.of_clip<int>(length).frames * int(p.bands);
        _Pragma("unroll 4") for (int i = place.thread; i < count; i += threads)
            visit(__ldg(p.x + Index(row) * count + i) + p.offset, Index(row) * count + i, i < end);
      }
    };
    float peak = -infinity<float>(), pull = 0, ties = 0;
    if (p.share) each([&](float x, Index, bool) { peak = x != x || x > peak ? x : peak; });
    peak = max_across<threads, threads>(peak);
    const bool is_raised = p.share && !(peak * p.share <= p.least);
    const float low = is_raised ? peak * p.share : p.least;
    if (!p.grad) {
      return each([&](float x, Index i, bool counts) {
        float logarithm = logf(x >= low || x != x ? x : low);
        p.out[i] = counts ? fma(p.multiplier, logarithm, -p.shift) : 0;
      });
    }
    // What was raised pulls at the peak, and equal peaks share that.
    if (is_raised) {
      each([&](float x, Index i, bool counts) {
        pull += counts && x < low ? __ldg(p.grad + i) : 0, ties += x == peak;
      });
    }
    pull = sum_across<threads, threads>(pull) / max(sum_across<threads, threads>(ties), 1.f);
    each([&](float x, Index i, bool counts) {
      float grad = __ldg(p.grad + i) + (is_raised && x == peak ? pull : 0);
      p.out[i] = counts && !(x < low) ? grad * p.multiplier / x : 0;
    });
  }
};

template <>
constexpr int kBlockSize<Decibels> = Decibels::threads;
template <>
constexpr int kResident<Decibels> = 1;

}  // namespace safefft::cuda
