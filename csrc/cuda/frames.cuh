// Framing and overlap-add. Both gather, so there are no atomics and every run gives the same bits.
#pragma once

#include "../formulas/frames.h"
#include "grid.cuh"

namespace safefft::cuda {

// Frames [first, end) of a row. Python has checked that its positions fit 32 bits.
struct Stretch : FramingIn<int> {
  int first = 0, end = 0;

  SAFEFFT_INLINE explicit Stretch(const Framing& f) : FramingIn<int>(f.of_clip<int>()) {}

  // The positions that the frames cover.
  SAFEFFT_INLINE int low() const { return start(first); }
  SAFEFFT_INLINE int high() const { return start(end - 1) + size; }
  SAFEFFT_INLINE bool covers(int position) const { return position >= low() && position < high(); }

  // Whether they reach into padding that shows samples.
  SAFEFFT_INLINE bool folds() const {
    return padding != kConstant && (low() < 0 || high() > period);
  }

  // From the table in safefft/_spectral/envelope.py, for a position that some frame covers.
  template <class T>
  SAFEFFT_INLINE T gain(const T* gains, int position) const {
    unsigned along = position + left, frame = along / hop, offset = along - frame * hop;
    return offset < size ? gains[gains_at(frame) + offset] : T(0);
  }

  // Calls visit(frame − first, offset) for each element of the frames that shows `sample`.
  template <class Visit>
  SAFEFFT_INLINE void for_each_element(int sample, Visit visit) const {
    auto at = [&](int position) {
      int frame = min<int>(unsigned(position + left) / hop, end - 1);
      SAFEFFT_NO_UNROLL
      for (int offset = position - start(frame); offset < size && frame >= first; offset += hop)
        visit(frame-- - first, offset);
    };
    if (covers(sample)) at(sample);
    if (folds() && may_have_copies(sample)) for_each_copy(sample, low(), high(), at);
  }
};

// A warp to each frame, so that its threads read and write neighbouring samples.
template <class T>
struct Frame {
  using Parameters = FrameBlock<T>;

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    Stretch framing(p);
    T scale = narrow<T>(p.scale);
    for_each(place, p.rows * p.length * kWarp, [&](Index i) {
      Index frame = i / kWarp, row = divide(frame, p.length);
      int start = framing.start(p.first + frame), size = framing.size;
      const T* __restrict__ signal = &p.signal(row, 0);
      T* __restrict__ out = p.buffer + i / kWarp * size;
      Index stride = p.signal.strides[1];
      if (start >= 0 && start + size <= framing.samples && !p.gains) {
        for (int j = i % kWarp; j < size; j += kWarp)
          out[j] = signal[(start + j) * stride] * p.window[j] * scale;
        return;
      }
      for (int j = i % kWarp; j < size; j += kWarp) {
        int index = framing.source(start + j);
        T factor = p.gains ? scale * framing.gain(p.gains, start + j) : scale;
        out[j] = (index < 0 ? T(0) : signal[index * stride]) * p.window[j] * factor;
      }
    });
  }
};

// A thread to each sample.
template <class T>
struct OverlapAdd {
  using Parameters = FrameBlock<T>;

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    Stretch frames(p);
    frames.first = p.first, frames.end = p.first + p.length;
    // Padding can fold back onto any sample; other frames reach only those under them.
    bool is_whole = frames.folds() || p.clears;
    int low = is_whole ? 0 : max(frames.low(), 0);
    int span = (is_whole ? frames.samples : min(frames.high(), frames.samples)) - low;
    for_each(place, p.rows * span, [&](Index i) {
      Index row = divide(i, span);
      int sample = low + int(i);
      const T* buffer = p.buffer + row * p.length * p.size;
      T sum = 0, factor = narrow<T>(p.scale), &out = p.signal(row, sample);
      frames.for_each_element(sample, [&](int frame, int offset) {
        sum = fma(buffer[Index(frame) * frames.size + offset], p.window[offset], sum);
      });
      if (p.gains && frames.covers(sample)) factor *= frames.gain(p.gains, sample);
      out = fma(sum, factor, p.clears ? T(0) : out);
    });
  }
};

}  // namespace safefft::cuda
