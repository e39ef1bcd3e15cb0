// Where the frames of a short-time transform lie on their signal.
#pragma once

#include "complex.h"

namespace safefft {

enum Padding : Index { kConstant, kReflect, kReplicate, kCircular, kSymmetric };

// Positions count from the signal's first sample, so those in the left padding are negative.
// The fields are those of `Framing` in safefft/_spectral/framing.py, in its order.
template <class Int>
struct FramingIn {
  Int size, hop;  // of a frame
  Int frames;     // in a whole row
  Int left;       // the first frame starts at −left
  Int samples;    // in a row of the signal
  Int period;     // samples, plus the zeros that are appended before padding
  Int padding;    // a Padding
  Int reach;      // a clip's frames start up to this far past its length, less `left`
  Int pads_end;   // whether zeros are appended to it, up to a whole number of hops

  SAFEFFT_INLINE Int start(Int frame) const { return frame * hop - left; }

  // The same in another integer type; and given a length, that of a clip which ends there.
  template <class To>
  SAFEFFT_INLINE FramingIn<To> of_clip(const Index* length = nullptr) const {
    FramingIn<To> f{To(size),   To(hop),     To(frames), To(left),    To(samples),
                    To(period), To(padding), To(reach),  To(pads_end)};
    if (length) {
      f.samples = To(clamp<Index>(*length, 0, samples));
      To room = f.samples + f.reach, hops = (max<To>(room, 0) + (pads_end ? f.hop - 1 : 0)) / f.hop;
      f.frames = f.samples && (room >= 0 || pads_end) ? min<To>(hops + 1, f.frames) : 0;
      f.period = max<To>(f.samples + (pads_end ? hops * f.hop - room : 0), 1);
    }
    return f;
  }

  // Where the gains for the hop at which a frame starts are, in the table that
  // safefft/_spectral/envelope.py describes.
  SAFEFFT_INLINE Int gains_at(Int frame) const {
    Int middle = (size - 1) / hop, repeats = max<Int>(frames - middle - 1, 0);
    return min(frame, max(frame - repeats, middle)) * min(hop, size);
  }

  // A symmetric padding is a reflected one that repeats the samples at the ends.
  SAFEFFT_INLINE bool is_mirrored() const { return padding == kReflect || padding == kSymmetric; }
  SAFEFFT_INLINE Int repeated() const { return padding == kSymmetric; }

  // After this many positions a mirrored or circular padding repeats.
  SAFEFFT_INLINE Int cycle() const {
    return is_mirrored() ? max<Int>(2 * (period - 1 + repeated()), 1) : period;
  }

  // The sample that shows at a position, or −1 for a zero.
  SAFEFFT_INLINE Int source(Int position) const {
    if (position < 0 || position >= period) {
      if (padding == kConstant) return -1;
      if (padding == kReplicate) {
        position = clamp<Int>(position, 0, period - 1);
      } else {
        position = is_mirrored() && position < 0 ? -position - repeated() : position;
        if (position < 0 || position >= cycle()) position = modulo(position, cycle());  // is slow
        if (position >= period) position = cycle() - repeated() - position;
      }
    }
    return position < samples ? position : -1;
  }

  // The inverse of `source`: visits each position in [low, high) that shows `sample`, other than
  // its own, in a fixed order.
  template <class Visit>
  SAFEFFT_INLINE void for_each_copy(Int sample, Int low, Int high, Visit visit) const {
    auto every = [&](Int first, Int end, Int step) {
      for (Int position = first; position < end; position += step)
        if (position != sample) visit(position);
    };
    if (padding == kReplicate) {
      if (sample == 0) every(low, min<Int>(high, 0), 1);
      if (sample == period - 1) every(max(low, period), high, 1);
    } else if (padding != kConstant) {
      every(low + modulo(sample - low, cycle()), high, cycle());
      if (repeated() || (padding == kReflect && sample != 0 && sample != period - 1))
        every(low + modulo(-sample - repeated() - low, cycle()), high, cycle());
    }
  }

  // The longer of the two paddings.
  SAFEFFT_INLINE Int margin() const { return max(left, start(frames - 1) + size - period); }

  // A quick test that spares most samples `for_each_copy`.
  SAFEFFT_INLINE bool may_have_copies(Int sample) const {
    return sample <= margin() || sample >= period - 1 - margin();
  }

  static SAFEFFT_INLINE Int modulo(Int x, Int n) { return (x % n + n) % n; }
};

using Framing = FramingIn<Index>;

// The one rule for DC and Nyquist, of a frame of `size`: they are real, and have their own weight.
template <class T>
SAFEFFT_INLINE Complex<T> weighed(Complex<T> z, Index bin, Index size, T weight, T edge) {
  return bin == 0 || 2 * bin == size ? Complex<T>{z.re * edge, 0} : z * weight;
}

// Frames [first, first + length) of `rows` signals. `buffer` is dense: (rows, length, size).
template <class T>
struct FrameBlock : Framing {
  Index rows, first, length;
  double scale;  // of the window
  Index clears;  // whether overlap-add starts from zeros, whatever the signal holds
  Strided<T, 2> signal;
  const T* window;
  T* buffer;
  const T* gains;  // of the samples, or null

  SAFEFFT_INLINE T* frame_data(Index row, Index frame) const {
    return buffer + (row * length + frame - first) * size;
  }

  // The positions that the block's frames cover.
  SAFEFFT_INLINE Index low() const { return start(first); }
  SAFEFFT_INLINE Index high() const { return start(first + length - 1) + size; }

  // Element `offset` of a padded and windowed frame.
  SAFEFFT_INLINE T framed(Index row, Index frame, Index offset) const {
    Index index = source(start(frame) + offset);
    return (index < 0 ? T(0) : signal(row, index)) * window[offset];
  }

  // Overlap-add: `sums` gain the windowed frames at the covered positions [from, to), in order.
  SAFEFFT_INLINE void overlap(Index row, Index from, Index to, T* __restrict sums) const {
    Index along = from - low(), frame = first + (along < size ? 0 : (along - size) / hop + 1);
    for (; frame < first + length && start(frame) < to; ++frame) {
      const T* __restrict data = frame_data(row, frame);
      Index shift = start(frame) - from, end = min(to - start(frame), size);
      SAFEFFT_INDEPENDENT
      for (Index j = max<Index>(-shift, 0); j < end; ++j)
        sums[shift + j] = fma(data[j], window[j], sums[shift + j]);
    }
  }
};

}  // namespace safefft
