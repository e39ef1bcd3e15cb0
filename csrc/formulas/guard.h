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

  // radius^p, from the exact square: p would multiply the rounding error of the radius.
  SAFEFFT_INLINE Wide<T> power(double p) const {
    Complex<T> m = point.mantissa;
    T a = m.re * m.re, b = m.im * m.im, sum = a + b, b_part = sum - a;
    T tail = (fma(m.re, m.re, -a) + fma(m.im, m.im, -b)) + ((a - (sum - b_part)) + (b - b_part));
    return pow(range, rescaled(square, sum), Power<T>(p / 2), tail);
  }
};

// Under eps, a derivative is the one at radius `edge` = max(|z|, eps), times `ratio` = |z|/edge.
// At the pole itself `edge` is some positive number and `ratio` is 0.
template <class T>
struct Taper {
  Wide<T> edge, ratio;

  SAFEFFT_INLINE Taper(const Split<T>& z, T eps) {
    edge = nonzero(select(z.is_under(eps), wide(z.range, eps), z.radius));
    ratio = z.radius / edge;
    if (z.range == kModerate) return;
    // A scaled radius over an unscaled eps has a large mantissa, which would crowd a product.
    T excess = exponent_of<T>(bits(ratio.mantissa > 1 ? ratio.mantissa : T(1)));
    ratio = {ratio.mantissa * two_to(-excess), ratio.exponent + excess};
  }
};

// max(|z|, eps)², or some positive number at the pole.
template <class T>
SAFEFFT_INLINE Wide<T> edge_squared(const Split<T>& z, T eps) {
  Wide<T> limit = wide(z.range, eps);
  return nonzero(select(z.is_under(eps), limit * limit, z.square));
}

// z/max(|z|, eps)²: the tapered gradient of log|z|, and a quarter turn from that of angle(z).
template <class T>
SAFEFFT_INLINE WideComplex<T> log_slope(const Split<T>& z, T eps, Wide<T> grad) {
  return z.point * (grad / edge_squared(z, eps));
}

// z·max(|z|, eps)^(p−2): the tapered gradient of |z|^p/p.
template <class T>
SAFEFFT_INLINE WideComplex<T> power_slope(const Split<T>& z, T eps, double p) {
  return z.point * pow(z.range, edge_squared(z, eps), Power<T>(p / 2, -1));
}

}  // namespace safefft
