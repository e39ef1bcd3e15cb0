// A complex number as radius and direction, and the taper of derivatives under eps.
#pragma once

#include "elementary.h"

namespace safefft {

// An infinity is held as 1·2^kBeyond, so that each formula gives its limit there.
template <class T>
constexpr T kBeyond = T(0x1p100);

template <class T>
struct Split {
  Range range;
  WideComplex<T> point;
  Wide<T> radius, square;
  T magnitude;           // the radius, rounded to the format
  Complex<T> direction;  // 0 at 0
  T shrink;              // from z to the point's mantissa
  bool far;              // whether z is infinite

  SAFEFFT_INLINE Split(Range range, Complex<T> z) : range(range) {
    Scale<T> scale(range, z.re, z.im);
    bool far_re = (range == kAny) & is_infinite(z.re), far_im = (range == kAny) & is_infinite(z.im);
    far = far_re | far_im;
    shrink = far ? T(0) : scale.reciprocal;
    Complex<T> m{far_re ? copysign(T(1), z.re) : z.re * shrink,
                 far_im ? copysign(T(1), z.im) : z.im * shrink};
    point = {m, far ? +kBeyond<T> : scale.exponent};
    square = {dot(m, m), 2 * point.exponent};
    radius = rescaled(point, sqrt(square.mantissa));
    magnitude = far ? infinity<T>() : radius.mantissa * scale.value;
    direction = m / nonzero(radius).mantissa;
  }

  // |z| < limit, without the square root. Where the limit's square leaves the range, so be it.
  SAFEFFT_INLINE bool is_under(T limit) const {
    T scaled = limit * shrink;
    return square.mantissa < scaled * scaled;
  }

  // exp(i·angle(z)): the direction, but ±1 at 0.
  SAFEFFT_INLINE Complex<T> heading() const {
    return {square.mantissa == 0 ? copysign(T(1), direction.re) : direction.re, direction.im};
  }

  // What rounding took from the square's mantissa.
  SAFEFFT_INLINE T square_tail() const {
    Complex<T> m = point.mantissa;
    T a = m.re * m.re, b = m.im * m.im, sum = square.mantissa;
    return ((max(a, b) - sum) + min(a, b)) + (fma(m.re, m.re, -a) + fma(m.im, m.im, -b));
  }

  // radius^p, from the exact square: p would multiply the rounding error of the radius.
  SAFEFFT_INLINE Wide<T> power(double p) const {
    return pow(range, square, Power<T>::half_of(p), square_tail());
  }
};

// |x|, held as `Split` holds a radius.
template <class T>
SAFEFFT_INLINE Wide<T> wide_abs(Range range, T x) {
  return select((range == kAny) & is_infinite(x), Wide<T>{1, kBeyond<T>}, wide(range, abs(x)));
}

// The size under which a derivative tapers. Unlike other numbers it may be tiny and still count as
// moderate: only 0 then lies under it, where each tapered derivative is 0 anyway.
template <class T>
struct Eps {
  T value;

  SAFEFFT_INLINE T in(Range range) const {
    return range == kModerate && value < Format<T>::least_moderate ? T(0) : value;
  }
};

// Under eps, a derivative is the one at the radius `clamped` = max(|z|, eps), times `ratio` =
// |z|/clamped. At the pole itself `clamped` is some positive number and `ratio` is 0.
template <class T>
struct Taper {
  Wide<T> clamped, ratio;

  SAFEFFT_INLINE Taper(const Split<T>& z, Eps<T> eps)
      : Taper(z.range, z.radius, z.is_under(eps.in(z.range)), eps.value) {}

  SAFEFFT_INLINE Taper(Range range, T x, Eps<T> eps)
      : Taper(range, wide_abs(range, x), abs(x) < eps.in(range), eps.value) {}

  SAFEFFT_INLINE Taper(Range range, Wide<T> radius, bool is_under, T eps) {
    clamped = nonzero(select(is_under, wide(range, eps), radius));
    ratio = radius / clamped;
    if (range == kModerate) return;
    // A scaled radius over an unscaled eps has a large mantissa, which would crowd a product.
    T excess = exponent_of<T>(bits(ratio.mantissa > 1 ? ratio.mantissa : T(1)));
    ratio = {ratio.mantissa * two_to(-excess), ratio.exponent + excess};
  }
};

// max(|z|, eps)², or some positive number at the pole.
template <class T>
SAFEFFT_INLINE Wide<T> clamped_square(const Split<T>& z, Eps<T> eps) {
  Wide<T> limit = wide(z.range, eps.in(z.range));
  return nonzero(select(z.is_under(eps.in(z.range)), limit * limit, z.square));
}

// What rounding took from the mantissa of that square. A CPU has no need of it, since it works out
// large powers in double.
template <class T>
SAFEFFT_INLINE T clamped_square_tail(const Split<T>& z, Eps<T> eps) {
  if (!kAvoidsDouble<T>) return 0;
  T limit = wide(z.range, eps.value).mantissa;
  return z.is_under(eps.value) ? fma(limit, limit, -limit * limit) : z.square_tail();
}

// z/max(|z|, eps)²: the tapered gradient of log|z|, and a quarter turn from that of angle(z).
template <class T>
SAFEFFT_INLINE WideComplex<T> log_slope(const Split<T>& z, Eps<T> eps, Wide<T> grad) {
  return z.point * (grad / clamped_square(z, eps));
}

// z·max(|z|, eps)^(p−2): the tapered gradient of |z|^p/p.
template <class T>
SAFEFFT_INLINE WideComplex<T> power_slope(const Split<T>& z, Eps<T> eps, double p) {
  return z.point * pow(z.range, clamped_square(z, eps), Power<T>::half_of(p, -1),
                       clamped_square_tail(z, eps));
}

}  // namespace safefft
