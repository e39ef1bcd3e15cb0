// Where the frames of a short-time transform lie on their signal.
#pragma once

#include "scalar.h"

namespace safefft {

enum Padding : Index { kConstant, kReflect, kReplicate, kCircular };

// Positions count from the signal's first sample, so those in the left padding are negative.
// The fields are those of `Framing` in safefft/_native/frames.py, in its order.
struct Framing {
  Index size, hop;  // of a frame
  Index frames;     // in a whole row
  Index left;       // the first frame starts at −left
  Index samples;    // in a row of the signal
  Index period;     // samples, plus the zeros that are appended before padding
  Index padding;    // a Padding

  SAFEFFT_INLINE Index start(Index frame) const { return frame * hop - left; }

  // Where the gains for the hop at which a frame starts are, in the table that
  // safefft/_spectral/envelope.py describes.
  SAFEFFT_INLINE Index gains_at(Index frame) const {
    Index middle = (size - 1) / hop, repeats = max<Index>(frames - middle - 1, 0);
    return min(frame, max(frame - repeats, middle)) * min(hop, size);
  }

  // After this many positions a reflected or circular padding repeats.
  SAFEFFT_INLINE Index cycle() const {
    return padding == kReflect ? max<Index>(2 * period - 2, 1) : period;
  }

  // The sample that shows at a position, or −1 for a zero.
  SAFEFFT_INLINE Index source(Index position) const {
    if (position < 0 || position >= period) {
      if (padding == kConstant) return -1;
      if (padding == kReplicate) {
        position = clamp<Index>(position, 0, period - 1);
      } else {
        position = modulo(position, cycle());
        if (position >= period) position = cycle() - position;
      }
    }
    return position < samples ? position : -1;
  }

  // The inverse of `source`: visits each position in [low, high) that shows `sample`, other than
  // its own, in a fixed order.
  template <class Visit>
  SAFEFFT_INLINE void for_each_copy(Index sample, Index low, Index high, Visit visit) const {
    auto every = [&](Index first, Index end, Index step) {
      for (Index position = first; position < end; position += step)
        if (position != sample) visit(position);
    };
    if (padding == kReplicate) {
      if (sample == 0) every(low, min<Index>(high, 0), 1);
      if (sample == period - 1) every(max(low, period), high, 1);
    } else if (padding != kConstant) {
      every(low + modulo(sample - low, cycle()), high, cycle());
      if (padding == kReflect && sample != 0 && sample != period - 1)
        every(low + modulo(-sample - low, cycle()), high, cycle());
    }
  }

  // A quick test that spares most samples `for_each_copy`.
  SAFEFFT_INLINE bool may_have_copies(Index sample) const {
    Index margin = max(left, start(frames - 1) + size - period);
    return sample <= margin || sample >= period - 1 - margin;
  }

  static SAFEFFT_INLINE Index modulo(Index x, Index n) { return (x % n + n) % n; }
};

// Frames [first, first + count) of `rows` signals. `buffer` is dense: (rows, count, size).
template <class T>
struct FrameBlock {
  Framing framing;
  Index rows, first, count;
  Index row_stride, sample_stride;
  double scale;  // of the window
  Index clears;  // whether overlap-add starts from zeros, whatever the signal holds
  T* signal;
  const T* window;
  T* buffer;
  const T* gains;  // of the samples, or null

  // What multiplies a frame's element besides the window.
  SAFEFFT_INLINE T factor(Index frame, Index offset) const {
    if (!gains) return T(scale);
    return T(scale) * gains[framing.gains_at(frame + offset / framing.hop) + offset % framing.hop];
  }

  SAFEFFT_INLINE T* frame_data(Index row, Index frame) const {
    return buffer + (row * count + frame - first) * framing.size;
  }
  SAFEFFT_INLINE T& sample(Index row, Index index) const {
    return signal[row * row_stride + index * sample_stride];
  }

  // The positions that the block's frames cover.
  SAFEFFT_INLINE Index low() const { return framing.start(first); }
  SAFEFFT_INLINE Index high() const { return framing.start(first + count - 1) + framing.size; }

  // Element `offset` of a padded and windowed frame.
  SAFEFFT_INLINE T framed(Index row, Index frame, Index offset) const {
    Index index = framing.source(framing.start(frame) + offset);
    return (index < 0 ? T(0) : sample(row, index)) * window[offset];
  }

  // `sum` plus all windowed frames at a position in [low, high), in the order of the frames.
  SAFEFFT_INLINE T overlap(Index row, Index position, T sum) const {
    Index along = position - low();
    Index end = first + min(along / framing.hop + 1, count);
    Index frame = first + (along < framing.size ? 0 : (along - framing.size) / framing.hop + 1);
    for (; frame < end; ++frame) {
      Index offset = position - framing.start(frame);
      sum = fma(frame_data(row, frame)[offset], window[offset], sum);
    }
    return sum;
  }

  // `sum` plus what the frames hold for a sample's copies in the padding.
  SAFEFFT_INLINE T overlap_copies(Index row, Index index, T sum) const {
    framing.for_each_copy(index, low(), high(),
                          [&](Index position) { sum = overlap(row, position, sum); });
    return sum;
  }
};

}  // namespace safefft
