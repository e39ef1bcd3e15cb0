// Small kernels around the FFTs, each in place of several of torch's launches.
#pragma once

#include "../formulas/frames.h"
#include "grid.cuh"

namespace safefft::cuda {

// A dense and weighed copy of one-sided spectra (outer, depth, height, bins). If the last `others`
// of those dimensions were transformed too, DC and Nyquist mirror each other along them.
template <class T>
struct Weigh {
  struct Parameters {
    Index outer, depth, height, length, others;
    double weight, edge;
    Strided<const Aligned<T>, 4> spectrum;
    Aligned<T>* out;
  };

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    Index bins = p.length / 2 + 1;
    T weight = narrow<T>(p.weight), edge = narrow<T>(p.edge);
    for_each(place, p.outer * p.depth * p.height * bins, [&](Index i) {
      Index bin = i, y = divide(bin, bins), x = divide(y, p.height), outer = divide(x, p.depth);
      Aligned<T> z = p.spectrum(outer, x, y, bin);
      Index other_x = x && p.others > 1 ? p.depth - x : x,
            other_y = y && p.others ? p.height - y : y;
      if ((bin == 0 || 2 * bin == p.length) && (other_x != x || other_y != y))
        p.out[i] =
            fma<T>(z, edge / 2, conj<T>(p.spectrum(outer, other_x, other_y, bin)) * (edge / 2));
      else p.out[i] = weighed<T>(z, bin, p.length, weight, edge);
    });
  }
};

// The rule of `is_round_off` in safefft/_fft/round_off.py, for `count` bins that a team of threads
// holds. each(visit) visits this thread's. All of a block's threads must construct it.
template <class T, unsigned Team, unsigned Threads>
class RoundOff {
 public:
  template <class Job, class Each>
  SAFEFFT_INLINE RoundOff(const Job& job, int count, Each each) {
    T largest = 0, peak = 0, sum = 0;
    each([&](Complex<T> z) { largest = max(largest, max(abs(z.re), abs(z.im))); });
    shrink_ = Scale<T>(kAny, max_across<Team, Threads>(largest)).reciprocal;
    each([&](Complex<T> z) { peak = max(peak, square(z)), sum += square(z); });
    peak = max_across<Team, Threads>(peak), sum = sum_across<Team, Threads>(sum);
    limit_ = max(peak * job.of_peak * job.of_peak, sum / count * job.of_rms * job.of_rms);
    limit_ = sum < infinity<T>() ? limit_ : 0;
  }

  SAFEFFT_INLINE Complex<T> cleared(Complex<T> z) const {
    return select(square(z) < limit_, Complex<T>{}, z);
  }

 private:
  SAFEFFT_INLINE T square(Complex<T> z) const { return dot(z * shrink_, z * shrink_); }
  T shrink_, limit_;
};

// The GPU's form of csrc/cpu/chop.h, with a `Team` for each row.
template <class T, unsigned Team>
struct Chop {
  struct Parameters {
    Index rows, length, parts;
    alignas(8) T of_peak, of_rms;
    const T* x;
    T* out;
  };

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    const Index row = (place.block * kThreads + place.thread) / Team, start = row * p.length;
    auto each = [&](auto visit) {
      for (int i = place.thread % Team, end = row < p.rows ? p.length : 0; i < end; i += Team)
        visit(start + i,
              p.parts == 2 ? ((const Aligned<T>*)p.x)[start + i] : Aligned<T>({p.x[start + i], 0}));
    };
    RoundOff<T, Team, kThreads> round_off(
        p, p.length, [&](auto visit) { each([&](Index, Complex<T> z) { visit(z); }); });
    each([&](Index i, Complex<T> z) {
      if (p.parts == 2) ((Aligned<T>*)p.out)[i] = round_off.cleared(z);
      else p.out[i] = round_off.cleared(z).re;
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
