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
    for (Index i = place.block * warps + place.thread / warp; i < block.rows * block.length;
         i += place.blocks * warps) {
      Index within = i, row = divide(within, block.length), frame = block.first + within;
      Index start = block.start(frame), size = block.size;
      T* __restrict__ out = block.frame_data(row, frame);
      if (start >= 0 && start + size <= block.samples) {
        const T* __restrict__ signal = &block.signal(row, start);
        const T* __restrict__ window = block.window;
        for (Index j = place.thread % warp; j < size; j += warp)
          out[j] = signal[j * block.signal.strides[1]] * window[j] * block.factor(frame, j);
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
    // Padding can fold back onto any sample; other frames reach only those under them.
    bool folds = block.padding != kConstant && (block.low() < 0 || block.high() > block.period);
    bool is_whole = folds || block.clears;
    Index low = is_whole ? 0 : max<Index>(block.low(), 0);
    Index span = (is_whole ? block.samples : min(block.high(), block.samples)) - low;
    for (Index i = place.block * kThreads + place.thread; i < block.rows * span;
         i += place.blocks * kThreads) {
      Index within = i, row = divide(within, span), index = low + within;
      T sum = 0, factor = T(block.scale);
      auto add = [&](Index position) { block.overlap(row, position, position + 1, &sum); };
      if (index >= block.low() && index < block.high()) {
        add(index);
        Index along = index + block.left;
        if (along % block.hop < block.size) factor = block.factor(0, along);
      }
      if (folds && block.may_have_copies(index))
        block.for_each_copy(index, block.low(), block.high(), add);
      block.signal(row, index) = fma(sum, factor, block.clears ? T(0) : block.signal(row, index));
    }
  }
};

}  // namespace safefft::cuda
