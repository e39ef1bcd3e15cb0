// What a sweep is given, on either device. It frames signals, transforms them, runs a task of
// tasks.h on each frame's spectra, and turns the task's *slopes*, its gradients by a spectrum, back
// into signals.
#pragma once

#include "frames.h"
#include "wide.h"

namespace safefft {

// What a loss's sweep writes for each run of frames: its task's terms, and then the run's share of
// a whole row's frames, and the clip's scales. `Sums` in losses/terms.py is the same.
enum Sum {
  kDistance,
  kGap,
  kEnergy,
  kHeard,
  kTerms,
  kFrames = kTerms,
  kScale,
  kTargetScale,
  kSums
};

// A loud clip's signals and floor are divided by `scale`, so that sums of squares stay finite.
// `target_scale` is the divisor that the target alone would need. Both are powers of two.
template <class T>
struct Clip {
  T floor = 0, scale = 1, target_scale = 1;
};

// The same as `Levels` in safefft/_spectral/sweep.py.
template <class T>
struct Levels {
  alignas(8) T floor, target_floor, share, loudest;

  SAFEFFT_INLINE Clip<T> clip(T peak, T target_peak, T least) const {
    auto finite = [](T x) { return x < infinity<T>() ? x : T(0); };
    auto scale_of = [&](T x) {
      return bit_cast<T>(bits(max(finite(x) / loudest, T(1))) & kExponentField<T>);
    };
    T scale = max(scale_of(peak), scale_of(target_peak));
    T own = finite(peak == 0 ? target_peak : peak) * share;
    T found = max(max(own, floor), least) / scale;
    return {max(found, least_normal<T>()), scale, scale_of(target_peak)};
  }
};

// How a row's frames are shared out. On a GPU each run adds its slopes into a segment of its own,
// which starts `lead` samples into its first frame. A CPU has one segment for a row: the signal.
struct Runs {
  Index lead, width;  // outside these samples of a frame, the window is 0
  Index run, runs;    // the frames in a run, and the runs in a row
  Index slopes;       // how many gradients are wanted: 0, 1 or 2
  Index pitch;        // the room for a segment
};

struct Rows {
  Index rows;
  Index rows_per_length;  // the channels of a clip share one
  Index chunks;           // the pieces of a row, each with its own peak
};

// safefft/_spectral/sweep.py declares this. An array that a task does not use is null.
template <class T, class X = T, class Y = X>
struct Sweep : Framing, Runs, Levels<T>, Rows {
  Index bands;
  alignas(8) T scale;   // of the window
  alignas(8) T weight;  // of a loss's first term

  const X* x;                        // (rows, samples)
  const Y* y;                        // the target
  const Index* lengths;              // (rows / rows_per_length)
  const T* window;                   // (size)
  const T* gains;                    // of the samples; safefft/_spectral/envelope.py has the layout
  const T* filters;                  // (bins, bands)
  const T* tables;                   // the filters on a GPU; see cuda/filters.cuh
  const T* peaks;                    // (rows, 2, chunks): of x and of y
  Strided<const T, 1> least_floors;  // (rows)
  Strided<const T, 3> grad;          // (rows, bands or bins, frames)
  Strided<const Complex<T>, 3> spectrum;  // (rows, frames, bins): the one to read
  Complex<T>* analysed;                   // the one to write
  T* output;                              // (rows, frames, bands or bins)
  T* sums;                                // (rows, kSums, runs)
  T* segments;                            // (rows, runs, slopes, pitch); see `Runs`

  SAFEFFT_INLINE Index bins() const { return size / 2 + 1; }

  template <class Int>
  SAFEFFT_INLINE FramingIn<Int> framing_of(Int row) const {
    return of_clip<Int>(lengths ? lengths + row / Int(rows_per_length) : nullptr);
  }

  // The row's floor and scales, given the highest of its `peaks`.
  SAFEFFT_INLINE Clip<T> clip_of(Index row, T peak, T target_peak) const {
    return this->clip(peak, target_peak, least_floors.data ? least_floors(row) : T(0));
  }

  SAFEFFT_INLINE void write_sums(Index row, Index run, const T (&terms)[kTerms], Index counted,
                                 Clip<T> clip) const {
    T rest[] = {T(int(counted)) / T(frames), clip.scale, clip.target_scale};
    SAFEFFT_UNROLL
    for (int i = 0; i < kSums; ++i)
      sums[(row * kSums + i) * runs + run] = i < kTerms ? terms[i] : rest[i - kTerms];
  }
};

// For a loss of two dense spectra, which needs no transform. Their frames stand for the samples,
// and their one segment is laid out like x.
struct SpectraLayout {
  Index height;                    // in bins
  Index x_bin_step, x_frame_step;  // one of these is 1
  Index y_bin_step, y_frame_step;
};

}  // namespace safefft
