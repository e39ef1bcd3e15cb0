// What a sweep does with each frame, written once for both devices. The losses are in losses.h.
//
// `apply` is given a frame: on a GPU that of a team of threads, and on a CPU a vector of frames.
//
//   Frame::Number            one number for the frame, such as a sum. On a GPU each thread holds a
//                            part of it, until `total` adds those up.
//   bins(i), bands(i)        room for a number at each bin or band; i is 0, 1 or 2
//   each_bin, each_band      call a function for each. Of its argument, `at[…]` is the entry in any
//                            of the above, and `at.x()` and `at.y()` are the spectra's bins.
//   gather, spread           from bins to bands by the filters, and the transpose of that
//   terms                    the Numbers that a loss adds to
//
// A task's members are its options. If a gradient is wanted, it replaces x with its slope by x.
#pragma once

#include "pointwise.h"
#include "quick.h"
#include "sweep.h"

#define SAFEFFT_AT [&](auto&& at) SAFEFFT_LAMBDA

namespace safefft::tasks {

template <int Signals>
struct Task {
  static constexpr int signals = Signals;  // how many it transforms
  static constexpr bool is_loss = Signals == 2;
  static constexpr bool looks_around = false;  // see `Phases`
  static constexpr bool conditions = false;    // see `Fbanks`
};

template <class T>
struct Analysis : Task<1> {
  alignas(8) T edge;  // the weight of DC and Nyquist

  template <class Frame>
  SAFEFFT_INLINE void apply(Frame& frame) const {
    frame.write_spectrum(edge);
  }
};

template <class T>
struct Synthesis : Task<0> {
  alignas(8) T edge;  // the weight of DC and Nyquist

  template <class Frame>
  SAFEFFT_INLINE void apply(Frame& frame) const {
    frame.read_spectrum(edge);
  }
};

template <class T>
struct PowerOptions {
  double p;
  alignas(8) T eps;
};

// filters·|x|^p. `Whole` is p if that is 1 or 2, which need no logarithm, and otherwise 0.
template <class T, int Whole>
struct Powers : PowerOptions<T>, Task<1> {
  template <class Frame>
  SAFEFFT_INLINE void apply(Frame& frame) const {
    !Whole&& frame.are_spectra_moderate() ? raise<kModerate>(frame) : raise<kAny>(frame);
  }

  template <Range R, class Frame>
  SAFEFFT_INLINE void raise(Frame& frame) const {
    frame.write_output([half = Power<T>::half_of(this->p)](Complex<T> z) SAFEFFT_LAMBDA {
      if constexpr (Whole == 2) return dot(z, z);
      else if constexpr (Whole == 1) return quick::Polar<T>(z).size;
      else return rounded(pow(R, Split<T>(R, z).square, half));
    });
  }
};

// The gradient of `Powers` by x, given that by its result.
template <class T, int Whole>
struct PowersBackward : PowerOptions<T>, Task<1> {
  template <class Frame>
  SAFEFFT_INLINE void apply(Frame& frame) const {
    auto grad = frame.read_grad();
    bool is_moderate = !Whole && this->eps <= Format<T>::most_moderate &&
                       frame.are_spectra_moderate() && frame.are_moderate(grad);
    is_moderate ? pull<kModerate>(frame, grad) : pull<kAny>(frame, grad);
  }

  template <Range R, class Frame, class Bins>
  SAFEFFT_INLINE void pull(Frame& frame, Bins& grads) const {
    const Number p{this->p};
    const T eps = this->eps;
    frame.replace_x(grads, [=](Complex<T> z, T grad) SAFEFFT_LAMBDA {
      if constexpr (Whole == 2) z = (z + z) * grad;
      else if constexpr (Whole == 1) z = quick::Polar<T>(z).direction * grad;
      else formulas::abs_pow_backward<R>(grad, z, {eps}, p, z);
      return z;
    });
  }
};

// Kaldi's filter banks, or their gradient by x. The sweep first conditions the `length`
// samples at the start of each frame: it takes off their mean, and then a share of the one before.
// The first stands in for the one before it.
template <class T>
struct Fbanks : Task<1> {
  static constexpr bool conditions = true;
  Index length, is_power, removes_mean;
  alignas(8) T emphasis;
  alignas(8) T least;  // of the bands, whose logarithms are taken unless it is 0

  // By a quotient, so that nothing is left of a constant.
  SAFEFFT_INLINE T mean(T sum) const { return (removes_mean ? sum : 0) / int(length); }

  SAFEFFT_INLINE T conditioned(T sample, T before, T mean) const {
    return fma(-emphasis, before - mean, sample - mean);
  }

  // Its transpose, for sample i. The slope `after` the last is 0.
  SAFEFFT_INLINE T slope(int i, T own, T after, T mean) const {
    return fma(emphasis - 1, mean, fma(-emphasis, i ? after : own + after, own));
  }

  template <class Frame>
  SAFEFFT_INLINE void apply(Frame& frame) const {
    auto x = frame.bins(0);
    auto bands = frame.bands(0);
    if (is_power) frame.each_bin(SAFEFFT_AT { at[x] = dot(at.x(), at.x()); });
    else
      frame.each_bin(SAFEFFT_AT {
        quick::Polar<T> polar(at.x());
        at[x] = polar.size, at.set_x(polar.direction);
      });
    frame.gather(x, bands);
    const T least = this->least, factor = is_power ? 2 : 1;
    if (!frame.has_slopes()) {
      frame.each_band(SAFEFFT_AT {
        T band = at[bands], log = quick::log_ratio(band < least ? least : band, T(1));
        at[bands] = least > 0 ? log + (band - band) : band;  // so that a NaN shows
      });
      return frame.write_bands(bands);
    }
    auto grad = frame.bands(1);
    frame.read_bands(grad);
    frame.each_band(SAFEFFT_AT {
      T band = at[bands], slope = least == 0 ? 1 : band < least ? 0 : quick::reciprocal(band);
      at[bands] = at[grad] * slope * factor;
    });
    frame.spread(bands, x);
    frame.each_bin(SAFEFFT_AT { at.set_x(at.x() * T(at[x])); });
  }
};

}  // namespace safefft::tasks
