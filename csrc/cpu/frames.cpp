// Framing and its adjoint, overlap-add: vector loops inside the signal, formulas at its ends.
#include <algorithm>

#include "kernels.h"
#include "targets.h"
#include "threads.h"

namespace safefft::cpu {
namespace {

// Multiplies frames [begin, end), counted over all rows, by the block's scale and gains.
template <class T>
SAFEFFT_INLINE void weigh_frames(const FrameBlock<T>& block, Index begin, Index end) {
  T scale = T(block.scale);
  for (Index i = begin; i < end; ++i) {
    T* __restrict data = block.buffer + i * block.size;
    if (scale != 1) {
      for (Index j = 0; j < block.size; ++j) data[j] *= scale;
    }
    Index frame = block.first + i % block.length;
    for (Index at = 0; block.gains && at < block.size; at += block.hop) {
      const T* gains = block.gains + block.gains_at(frame++);
      Index count = min(block.hop, block.size - at);
      for (Index j = 0; j < count; ++j) data[at + j] *= gains[j];
    }
  }
}

template <class T>
void weigh(const FrameBlock<T>& block) {
  if (!block.gains && block.scale == 1) return;
  parallel_for(block.rows * block.length, block.size,
               [&](Index begin, Index end) { run_vectorised<weigh_frames<T>>(block, begin, end); });
}

// Fills frames [begin, end), counted over all rows of the block.
template <class T>
SAFEFFT_INLINE void fill_frames(const FrameBlock<T>& block, Index begin, Index end) {
  for (Index i = begin; i < end; ++i) {
    Index row = i / block.length, frame = block.first + i % block.length;
    Index start = block.start(frame), stride = block.signal.strides[1];
    Index low = clamp<Index>(-start, 0, block.size);
    Index high = clamp(block.samples - start, low, block.size);
    T* __restrict out = block.frame_data(row, frame);
    const T* __restrict window = block.window;
    const T* __restrict signal = &block.signal(row, 0);

    for (Index j = 0; j < low; ++j) out[j] = block.framed(row, frame, j);
    if (stride == 1) {
      SAFEFFT_INDEPENDENT
      for (Index j = low; j < high; ++j) out[j] = signal[start + j] * window[j];  // hot
    } else {
      for (Index j = low; j < high; ++j) out[j] = signal[(start + j) * stride] * window[j];
    }
    for (Index j = high; j < block.size; ++j) out[j] = block.framed(row, frame, j);
  }
}

// Adds to samples [low, high) of a row, all of them covered by the block, what its frames hold.
template <class T>
SAFEFFT_INLINE void add_samples(const FrameBlock<T>& block, Index row, Index low, Index high) {
  block.overlap(row, low, high, &block.signal(row, low));
}

// The same for positions of the padding, which go to the samples that show there.
template <class T>
SAFEFFT_INLINE void add_padding(const FrameBlock<T>& block, Index row, Index low, Index high) {
  for (Index position = low; position < high; ++position) {
    Index index = block.source(position);
    if (index >= 0) block.overlap(row, position, position + 1, &block.signal(row, index));
  }
}

}  // namespace

template <class T>
void frame(const FrameBlock<T>& block) {
  parallel_for(block.rows * block.length, block.size,
               [&](Index begin, Index end) { run_vectorised<fill_frames<T>>(block, begin, end); });
  weigh(block);
}

// Each sample belongs to one thread, which adds its frames in order: no locks, and the same
// result on any number of threads.
template <class T>
void overlap_add(const FrameBlock<T>& block) {
  weigh(block);
  if (block.clears) std::fill_n(block.signal.data, block.rows * block.samples, T(0));
  Index low = max<Index>(block.low(), 0), span = min(block.high(), block.samples) - low;
  if (span > 0) {
    parallel_for(block.rows * span, block.size / block.hop + 1, [&](Index begin, Index end) {
      for (Index row = begin / span; row * span < end; ++row) {
        Index from = max<Index>(begin - row * span, 0), to = min(end - row * span, span);
        run_vectorised<add_samples<T>>(block, row, low + from, low + to);
      }
    });
  }
  if (block.padding == kConstant) return;
  parallel_for(block.rows, 8 * block.size, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      run_vectorised<add_padding<T>>(block, row, block.low(), min<Index>(block.high(), 0));
      run_vectorised<add_padding<T>>(block, row, max(block.low(), block.period), block.high());
    }
  });
}

template void frame(const FrameBlock<float>&);
template void frame(const FrameBlock<double>&);
template void overlap_add(const FrameBlock<float>&);
template void overlap_add(const FrameBlock<double>&);

}  // namespace safefft::cpu
