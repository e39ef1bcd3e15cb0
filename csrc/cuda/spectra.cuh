// Small kernels around the FFTs, each in place of several of torch's launches.
#pragma once

#include "../formulas/frames.h"
#include "grid.cuh"

namespace safefft::cuda {

// A dense and weighed copy of one-sided spectra (rows, frames, bins).
template <class T>
struct Weigh {
  struct Parameters {
    Index rows, frames, length;
    double weight, edge;
    Strided<const Aligned<T>, 3> spectrum;
    Aligned<T>* out;
  };

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    Index bins = p.length / 2 + 1;
    T weight = narrow<T>(p.weight), edge = narrow<T>(p.edge);
    for_each(place, p.rows * p.frames * bins, [&](Index i) {
      Index bin = i, frame = divide(bin, bins), row = divide(frame, p.frames);
      Aligned<T> z = p.spectrum(row, frame, bin);
      p.out[i] = weighed<T>(z, bin, p.length, weight, edge);
    });
  }
};

// The table of `_gains` in safefft/_spectral/envelope.py, for a signal with a whole envelope and a
// window that needs no scaling. It is one block, in which a thread sums down each column.
template <class T>
struct Gains {
  struct Parameters {
    Index size, hop;
    double uncovered;
    const T *analysis, *synthesis;  // the windows
    T* gains;
  };

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    int size = p.size, width = min(p.hop, p.size), pieces = divided_up(size, width);
    auto add = [&](T sum, int j) {
      return j < size ? fma(__ldg(p.analysis + j), __ldg(p.synthesis + j), sum) : sum;
    };
    T highest = 0;
    for (int column = place.thread; column < width; column += kThreads) {
      T level = 0;
      for (int j = column; j < size; j += width) level = add(level, j);
      highest = max(abs(level), highest);
    }
    T least = narrow<T>(p.uncovered) * max_across<kThreads>(highest);

    for (int column = place.thread; column < width; column += kThreads) {
      T rising = 0, falling = 0, *gains = p.gains + column;
      for (int row = 0, last = pieces - 1; row <= last; ++row) {
        rising = add(rising, row * width + column);
        falling = add(falling, (last - row) * width + column);
        gains[row * width] = abs(rising) < least ? T(0) : 1 / rising;
        if (row < last) gains[(2 * last - row) * width] = abs(falling) < least ? T(0) : 1 / falling;
      }
    }
  }
};

}  // namespace safefft::cuda
