// Framing and overlap-add. Both gather, so there are no atomics and every run gives the same bits.
#pragma once

#include "../formulas/frames.h"
#include "grid.cuh"

namespace safefft::cuda {

// A warp to each frame, so that its 32 threads read and write neighbouring samples.
template <class T>
struct Frame {
  using Parameters = FrameBlock<T>;

  static SAFEFFT_INLINE void run(const Parameters& block, Place place) {
    constexpr int warp = 32, warps = kThreads / warp;
    for (Index i = place.block * warps + place.thread / warp; i < block.rows * block.count;
         i += place.blocks * warps) {
      Index within = i, row = divide(within, block.count), frame = block.first + within;
      Index start = block.framing.start(frame), size = block.framing.size;
      T* __restrict__ out = block.frame_data(row, frame);
      if (start >= 0 && start + size <= block.framing.samples) {
        const T* __restrict__ signal = &block.sample(row, start);
        const T* __restrict__ window = block.window;
        for (Index j = place.thread % warp; j < size; j += warp)
          out[j] = signal[j * block.sample_stride] * window[j] * block.factor(frame, j);
      } else {
        for (Index j = place.thread % warp; j < size; j += warp)
          out[j] = block.framed(row, frame, j) * block.factor(frame, j);
      }
    }
  }
};

// A thread to each sample.
template <class T>
struct OverlapAdd {
  using Parameters = FrameBlock<T>;

  static SAFEFFT_INLINE void run(const Parameters& block, Place place) {
    const Framing& framing = block.framing;
    // Padding can fold back onto any sample; other frames reach only those under them.
    bool folds = framing.padding != kConstant && (block.low() < 0 || block.high() > framing.period);
    bool is_whole = folds || block.clears;
    Index low = is_whole ? 0 : max<Index>(block.low(), 0);
    Index span = (is_whole ? framing.samples : min(block.high(), framing.samples)) - low;
    for (Index i = place.block * kThreads + place.thread; i < block.rows * span;
         i += place.blocks * kThreads) {
      Index within = i, row = divide(within, span), index = low + within;
      T sum = 0, factor = T(block.scale);
      if (index >= block.low() && index < block.high()) {
        sum = block.overlap(row, index, sum);
        Index along = index + framing.left;
        if (along % framing.hop < framing.size) factor = block.factor(0, along);
      }
      if (folds && framing.may_have_copies(index)) sum = block.overlap_copies(row, index, sum);
      block.sample(row, index) = fma(sum, factor, block.clears ? T(0) : block.sample(row, index));
    }
  }
};

}  // namespace safefft::cuda
