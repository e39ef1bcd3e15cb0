// Inverse sines, eᶻ, (eᶻ − 1)/z, the sigmoid, sinc and any power, in the manner of pointwise.h.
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

template <class T>
struct Sigmoid {
  WideComplex<T> small;  // w = exp(±z), whichever is the smaller
  Complex<T> inverse;    // 1/(1 + w)

  SAFEFFT_INLINE explicit Sigmoid(Exponent<T> z) {
    Exponential<T> e(clamp(-abs(z.re), T(-3 * Format<T>::bias), T(0)));
    Complex<T> turn = phasor(Angle<T>{z.re < 0 ? z.im.radians : -z.im.radians, z.im.may_be_huge});
    small = {fma(turn, e.excess, turn), e.whole};
    Complex<T> sum = rounded(small) + Complex<T>{1, 0};
    inverse = Complex<T>{sum.re, 0 - sum.im} / dot(sum, sum);  // +0i on the real axis, as torch's
  }
};

// Under |x| = 1/2, the series of sinc in x², or with a `Shift` of 1 that of its slope over x: from
// term K on, over that term.
template <int Shift, int K = 0, class T>
SAFEFFT_INLINE T sinc_series(T square) {
  constexpr T ratio = T(-9.869604401089358 / ((2 * K + 2) * (2 * K + 3 + 2 * Shift)));  // −π²/…
  if constexpr (K == (sizeof(T) == sizeof(float) ? 6 : 10)) return 1;
  else return fma(square * ratio, sinc_series<Shift, K + 1>(square), T(1));
}

// x^(y + shift), for x ≥ 0, a y that differs from element to element, and a small whole shift. It
// is 0 at 0.
template <class T>
SAFEFFT_INLINE Wide<T> tensor_power(Wide<T> x, T y, T shift) {
  constexpr T far = T(0x1p20);  // as an exponent, past all range
  LongLogarithm<T> l(x);
  y = clamp(y, T(-0x1p90), T(0x1p90));
  T p = y + shift, lost = abs(y) > abs(shift) ? (y - p) + shift : (shift - p) + y;
  T exponent = nearest_integer(clamp(p * l.sum(), -far, +far));
  T rest = fma(p, l.error, fma(p, l.fraction, fma(p, l.whole, -exponent)));
  rest = abs(exponent) == far ? T(0) : fma(lost, l.sum(), rest);
  return {x.mantissa > 0 ? fma(rest, exp2_polynomial(rest), T(1)) : x.mantissa, exponent};
}

namespace formulas {

// Outside [−1, 1] the slope is NaN, and may be masked.
SAFEFFT_FORMULA asin_backward(T grad, T x, T& grad_x) {
  T square = (1 - x) * (1 + x);
  bool is_flat = (square == 0) | ((square < 0) & (grad == 0));
  grad_x = grad * (is_flat ? T(0) : T(1)) / sqrt(is_flat ? T(1) : square);
}

SAFEFFT_FORMULA acos_backward(T grad, T x, T& grad_x) { asin_backward<R>(-grad, x, grad_x); }

// With C99's zeros and infinities. A tiny sine may bring a huge size back into range.
SAFEFFT_FORMULA exp_forward(Exponent<T> z, Complex<T>& out) {
  constexpr T far = 3 * Format<T>::bias;  // past this, every result is 0 or infinite
  Exponential<T> e(clamp(z.re, -far, +far));
  Complex<T> turn = phasor(z.im);
  Wide<T> sine = wide(kAny, turn.im);
  T re = rounded(Wide<T>{fma(turn.re, e.excess, turn.re), e.whole});
  T im = rounded(Wide<T>{sine.mantissa * (1 + e.excess), e.whole + sine.exponent});
  bool has_no_angle = is_infinite(z.re) & (turn.re != turn.re);
  out = {has_no_angle ? max(z.re, T(0)) : re, turn.im == 0                  ? turn.im
                                              : (has_no_angle & (z.re < 0)) ? T(0)
                                                                            : im};
}

// From the result, whose overflow may be masked.
SAFEFFT_FORMULA exp_backward(Complex<T> grad, Complex<T> result, Complex<T>& grad_z) {
  bool is_masked = (grad.re == 0) & (grad.im == 0) & (result.re == result.re);
  grad_z = select(is_masked, grad, grad * conj(result));
}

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

SAFEFFT_FORMULA sigmoid_forward(Exponent<T> z, Complex<T>& out) {
  Sigmoid<T> s(z);
  Complex<T> left = rounded(WideComplex<T>{s.small.mantissa * s.inverse, s.small.exponent});
  out = select(z.re < 0, left, s.inverse);
}

// The slope is even: w/(1 + w)².
SAFEFFT_FORMULA sigmoid_backward(Complex<T> grad, Exponent<T> z, Complex<T>& grad_z) {
  Sigmoid<T> s(z);
  Complex<T> slope = s.small.mantissa * s.inverse * s.inverse;
  grad_z = rounded(WideComplex<T>{conj(slope), s.small.exponent} * wide(kAny, grad));
}

SAFEFFT_FORMULA real_sinc_forward(T x, T& out) {
  T far = half_turns(x).im * T(0.3183098861837907) / x;
  out = abs(x) < T(0.5) ? sinc_series<0>(x * x) : far;
}

// (cos(πx) − sinc(x))/x, which cancels near 0.
SAFEFFT_FORMULA real_sinc_backward(T grad, T x, T& grad_x) {
  Complex<T> turn = half_turns(x);
  T inverse = 1 / x, far = fma(turn.im * T(-0.3183098861837907), inverse, turn.re) * inverse;
  grad_x = grad * (abs(x) < T(0.5) ? x * T(-3.289868133696453) * sinc_series<1>(x * x) : far);
}

// y·x^(y−1), tapered, and x^y·log(x). A negative x has a power if y is whole. What it lacks is NaN,
// and may be masked.
SAFEFFT_FORMULA real_tensor_pow_backward(T grad, T x, T y, Eps<T> eps, T& grad_x, T& grad_y) {
  T nan = infinity<T>() * 0, parity = abs(modulo_two(y));
  Wide<T> g = wide(R, grad), one{1, 0};
  Wide<T> factor = select((R == kAny) & is_infinite(y), {sign(y), 4096}, wide(R, y));
  Taper<T> taper(R, x, eps);
  Wide<T> ratio = select((x == 0) & (y == 1) & (eps.value == 0), one, taper.ratio);
  T by_x = rounded(g * factor * tensor_power(taper.clamped, y, T(-1)) * ratio);
  T left = parity * (parity - 1) == 0 ? 2 * parity - 1 : nan;
  grad_x = ((x < 0) & (grad != 0)) ? by_x * left : by_x;

  Wide<T> size = wide_abs(R, x);
  T logarithm = LongLogarithm<T>(size).sum() * T(0.69314718055994531);
  T by_y = rounded(g * tensor_power(size, y, T(0)) * logarithm);
  by_y = (is_infinite(x) & (y == 0) & (grad != 0)) ? grad * x : by_y;
  grad_y = ((x < 0) & (grad != 0)) ? nan : by_y;
}

}  // namespace formulas
}  // namespace safefft
