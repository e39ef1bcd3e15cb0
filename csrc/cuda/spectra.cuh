// Small kernels around the FFTs, each in place of several of torch's launches.
// safefft/_native/spectra.py packs and checks their parameters.
#pragma once

#include "../formulas/losses.h"
#include "grid.cuh"

namespace safefft::cuda {

// The one rule for DC and Nyquist: they are real, and have a weight of their own.
template <class T>
SAFEFFT_INLINE Complex<T> weighed(Complex<T> z, Index bin, Index length, T weight, T edge) {
  return bin == 0 || 2 * bin == length ? Complex<T>{z.re * edge, 0} : z * weight;
}

// A dense and weighed copy of one-sided spectra (rows, frames, bins). It may be made in place.
template <class T>
struct Weigh {
  struct Parameters {
    Index rows, frames, length, strides[3];
    double weight, edge;
    const Complex<T>* in;
    Complex<T>* out;
  };

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    Index bins = p.length / 2 + 1;
    for_each(place, p.rows * p.frames * bins, [&](Index i) {
      Index bin = i, frame = divide(bin, bins), row = divide(frame, p.frames);
      Complex<T> z = p.in[row * p.strides[0] + frame * p.strides[1] + bin * p.strides[2]];
      p.out[i] = weighed(z, bin, p.length, T(p.weight), T(p.edge));
    });
  }
};

// The twin of `_gains` in safefft/_spectral/envelope.py, for a signal with a whole envelope. Each
// thread finds the two peaks for itself, which is quicker than a second launch.
template <class T>
struct Gains {
  struct Parameters {
    Index size, hop;
    double uncovered;
    const T* window;
    T *scaled, *gains;
  };

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    Index width = min(p.hop, p.size), pieces = (p.size - 1) / p.hop + 1;
    for_each(place, (2 * pieces - 1) * width, [&](Index i) {
      T peak = 0, highest = 0;
      for (Index j = 0; j < p.size; ++j) peak = max(peak, abs(p.window[j]));
      T shrink = 1 / peak;
      auto envelope = [&](Index offset, Index low, Index high) {
        T sum = 0;
        for (Index j = low * width + offset; j < min(high * width, p.size); j += width)
          sum = fma(p.window[j] * shrink, p.window[j] * shrink, sum);
        return sum;
      };
      for (Index offset = 0; offset < width; ++offset)
        highest = max(highest, envelope(offset, 0, pieces));
      Index offset = i, row = divide(offset, width);
      T level = envelope(offset, max<Index>(row + 1 - pieces, 0), row + 1);
      p.gains[i] = level < T(p.uncovered) * highest ? T(0) : shrink / level;
      if (i < p.size) p.scaled[i] = p.window[i] * shrink;
    });
  }
};

// The twin of `magnitudes` with no filters: its terms at each bin, and the slopes of the first
// ones, with DC and Nyquist doubled. Its fourth term counts audible bins rather than frames.
template <class T>
struct Magnitudes {
  struct Parameters {
    Index rows, frames, length, term_count, slope_count;
    Index weight_strides[2], floor_stride, unit_stride;
    double w_log, w_lin, p, convergence, untapered;
    const Complex<T>* pair;  // (2, rows, frames, bins)
    const T *weights, *floors, *units;
    T* terms;            // (rows, term_count, frames, bins)
    Complex<T>* slopes;  // (slope_count, rows, frames, bins)
  };

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    Index bins = p.length / 2 + 1, count = p.rows * p.frames * bins;
    for_each(place, count, [&](Index i) {
      Index bin = i, frame = divide(bin, bins), row = divide(frame, p.frames);
      T weight = p.weights[row * p.weight_strides[0] + frame * p.weight_strides[1]];
      T floor = p.floors[row * p.floor_stride], unit = p.units[row * p.unit_stride];
      T x, y, anchor, terms[4], slopes[2], w_lin = T(p.w_lin) * unit * (p.p == 2 ? unit : 1);
      Complex<T> direction;
      formulas::floored_magnitudes<kAny>(p.pair[i], p.pair[count + i], floor, p.untapered == 0, x,
                                         y, anchor, direction);
      formulas::magnitude_terms<kAny>(x, y, anchor, weight, T(p.w_log), w_lin, {p.p}, terms[0],
                                      terms[1], terms[2], slopes[0], slopes[1]);
      terms[3] = y > floor ? weight : 0;
      SAFEFFT_UNROLL
      for (int k = 0; k < 4; ++k) {
        if (k < p.term_count)
          p.terms[((row * p.term_count + k) * p.frames + frame) * bins + bin] = terms[k];
        if (k < 2 && k < p.slope_count)
          p.slopes[k * count + i] = weighed(direction * slopes[k], bin, p.length, T(1), T(2));
      }
    });
  }
};

}  // namespace safefft::cuda
