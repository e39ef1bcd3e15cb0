// Inverse sines and (eᶻ − 1)/z, in the manner of pointwise.h.
#pragma once

#include "pointwise.h"

namespace safefft {

// The slope of exprel under |z| = 1, from term K of its series on, over that term.
template <int K, class T>
SAFEFFT_INLINE Complex<T> exprel_series(Complex<T> z) {
  if constexpr (K == (sizeof(T) == sizeof(float) ? 11 : 19)) return {1, 0};
  else return fma(z * exprel_series<K + 1>(z), T((K + 2.0) / ((K + 1) * (K + 3))), {1, 0});
}

template <class T>
struct Exprel {
  WideComplex<T> exp, inverse, value;  // eᶻ, 1/z and (eᶻ − 1)/z

  SAFEFFT_INLINE explicit Exprel(Exponent<T> z) {
    constexpr T far = 3 * Format<T>::bias;  // past this, every result is 0 or infinite
    Exponential<T> e(clamp(z.re, -far, +far));
    Complex<T> half = phasor(Angle<T>{z.im.radians / 2, z.im.may_be_huge});
    T dip = 2 * half.im * half.im;  // 1 − cos, with its digits
    Complex<T> turn{1 - dip, 2 * half.im * half.re};
    exp = {turn * (1 + e.excess), e.whole};

    // eᶻ − 1, in a unit that keeps both terms in range.
    T unit = max(e.whole, T(0));
    T grown = rounded(Wide<T>{1, e.whole - unit}), one = rounded(Wide<T>{1, -unit});
    T real = fma(fma(grown, e.excess, grown - one), turn.re, -dip * one);
    WideComplex<T> rise{{real, grown * exp.mantissa.im}, unit};

    T most = bit_cast<T>(kExponentField<T> - 1);
    WideComplex<T> w = wide(kAny, Complex<T>{clamp(z.re, -most, most), z.im.radians});
    T square = z.re == -infinity<T>() ? infinity<T>() : dot(w.mantissa, w.mantissa);
    inverse = {conj(w.mantissa) / square, -w.exponent};
    value = {rise.mantissa * conj(w.mantissa) / square, unit - w.exponent};
  }

  // (eᶻ − value)/z
  SAFEFFT_INLINE WideComplex<T> slope() const {
    T unit = max(exp.exponent, value.exponent);
    Complex<T> gap = rounded(WideComplex<T>{exp.mantissa, exp.exponent - unit}) -
                     rounded(WideComplex<T>{value.mantissa, value.exponent - unit});
    return WideComplex<T>{gap, unit} * inverse;
  }
};

namespace formulas {

// Outside [−1, 1] the slope is NaN, and may be masked.
SAFEFFT_FORMULA asin_backward(T grad, T x, T& grad_x) {
  T square = (1 - x) * (1 + x);
  bool is_flat = (square == 0) | ((square < 0) & (grad == 0));
  grad_x = grad * (is_flat ? T(0) : T(1)) / sqrt(is_flat ? T(1) : square);
}

SAFEFFT_FORMULA acos_backward(T grad, T x, T& grad_x) { asin_backward<R>(-grad, x, grad_x); }

SAFEFFT_FORMULA exprel_forward(Exponent<T> z, Complex<T>& out) {
  Complex<T> point{z.re, z.im.radians}, near{1 + point.re / 2, point.im / 2};
  out = select(dot(point, point) < T(1e-18), near, rounded(Exprel<T>(z).value));
}

SAFEFFT_FORMULA exprel_backward(Complex<T> grad, Exponent<T> z, Complex<T>& grad_z) {
  Complex<T> point{z.re, z.im.radians};
  WideComplex<T> far = Exprel<T>(z).slope();
  bool is_near = dot(point, point) < 1;
  Complex<T> slope = select(is_near, exprel_series<0>(point) * T(0.5), far.mantissa);
  grad_z = rounded(WideComplex<T>{conj(slope), is_near ? T(0) : far.exponent} * wide(kAny, grad));
}

}  // namespace formulas
}  // namespace safefft
