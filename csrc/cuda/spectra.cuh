// Small kernels around the FFTs, each in place of several of torch's launches.
#pragma once

#include "../formulas/frames.h"
#include "../formulas/losses.h"
#include "grid.cuh"

namespace safefft::cuda {

// A dense and weighed copy of one-sided spectra (rows, frames, bins). It may be made in place.
template <class T>
struct Weigh {
  struct Parameters {
    Index rows, frames, length;
    double weight, edge;
    Strided<const Complex<T>, 3> spectrum;
    Complex<T>* out;
  };

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    Index bins = p.length / 2 + 1;
    for_each(place, p.rows * p.frames * bins, [&](Index i) {
      Index bin = i, frame = divide(bin, bins), row = divide(frame, p.frames);
      p.out[i] = weighed<T>(p.spectrum(row, frame, bin), bin, p.length, p.weight, p.edge);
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

// The twin of `magnitudes` with no filters: its terms, and the slopes of the first ones, with DC and
// Nyquist doubled. Its fourth term counts audible bins rather than frames. A warp shares a frame,
// and each of its threads sums the terms of its own bins.
template <class T>
struct Magnitudes {
  static constexpr Index kWarp = 32;  // safefft/_spectral/frames.py has the same number

  struct Parameters : MagnitudesOptions {
    Index rows, frames, length, term_count, slope_count;
    const Complex<T>* pair;  // (2, rows, frames, bins)
    Strided<const T, 2> weights;
    Strided<const T, 1> floors, units, batch_units;
    T* terms;            // (rows, term_count, frames, kWarp)
    Complex<T>* slopes;  // (slope_count, rows, frames, bins)
  };

  // A thread with a bin under the floor counts the frame's votes for itself, which saves a launch.
  // The warp's threads then read the same addresses.
  static SAFEFFT_INLINE bool is_stuck(const Complex<T>* x, const Complex<T>* y, Index first,
                                      Index bins, T floor) {
    bool matters = false;
    for (Index bin = first; bin < bins; bin += kWarp) matters |= floored(x[bin], floor) <= floor;
    T votes = 0;
    for (Index bin = 0; matters && bin < bins; ++bin)
      votes += stuck_vote(dot(x[bin], x[bin]), dot(y[bin], y[bin]), floor * floor);
    return votes > 0;
  }

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    Index bins = p.length / 2 + 1, count = p.rows * p.frames * bins;
    for_each(place, p.rows * p.frames * kWarp, [&](Index i) {
      Index first = i, frame = divide(first, kWarp), start = frame * bins;
      Index row = divide(frame, p.frames);
      T weight = p.weights(row, frame), floor = p.floors(row), unit = p.units(row);
      T share = unit / p.batch_units(row);
      T w_lin = T(p.w_lin) * unit * (p.p == 2 ? unit : 1), sums[4] = {};
      const Complex<T>*xs = p.pair + start, *ys = xs + count;
      bool tapers = p.slope_count && p.untapered == 0 && is_stuck(xs, ys, first, bins, floor);
      for (Index bin = first; bin < bins; bin += kWarp) {
        T x = floored(xs[bin], floor), y = floored(ys[bin], floor), anchor, terms[4], slopes[2];
        Complex<T> direction;
        formulas::floored_direction<kAny>(xs[bin], ys[bin], x, y, floor, tapers, anchor, direction);
        formulas::magnitude_terms<kAny>(x, y, anchor, weight, share, T(p.w_log), w_lin, {p.p},
                                        terms[0], terms[1], terms[2], slopes[0], slopes[1]);
        terms[3] = y > floor ? weight : 0;
        SAFEFFT_UNROLL
        for (int k = 0; k < 4; ++k) {
          sums[k] += terms[k];
          if (k < 2 && k < p.slope_count)
            p.slopes[k * count + start + bin] =
                weighed(direction * slopes[k], bin, p.length, T(1), T(2));
        }
      }
      SAFEFFT_UNROLL
      for (int k = 0; k < 4; ++k) {
        if (k < p.term_count)
          p.terms[((row * p.term_count + k) * p.frames + frame) * kWarp + first] = sums[k];
      }
    });
  }
};

}  // namespace safefft::cuda
