// Roots, powers, logarithms and quotients, in the manner of pointwise.h. Where there is no forward
// formula, the value is torch's. A `real_` formula takes over where all inputs are real.
#pragma once

#include "pointwise.h"

namespace safefft::formulas {

SAFEFFT_FORMULA real_sqrt_forward(T x, T& out) { out = sqrt(x); }

// The larger part is √((|z| + |re|)/2), and twice the product of the two is im.
SAFEFFT_FORMULA sqrt_forward(Complex<T> z, Complex<T>& out) {
  Split<T> s(R, z);
  T half = R == kModerate ? T(0) : nearest_integer(s.point.exponent / 2);
  T sum = abs(s.point.mantissa.re) + s.radius.mantissa;
  T large = sqrt(sum * two_to(s.point.exponent - 2 * half - 1)) * two_to(half);
  large = s.far ? infinity<T>() : large;
  T small = abs(z.im) / (((large == 0) | is_infinite(z.im)) ? T(1) : 2 * large);
  out = {z.re < 0 ? small : large, copysign(z.re < 0 ? large : small, z.im)};
}

// From the result: 1/(2·root), tapered by |x|/eps² = ratio². The root of a negative number is NaN,
// and may be masked afterwards.
SAFEFFT_FORMULA real_sqrt_backward(T grad, T root, Eps<T> eps, T& grad_x) {
  Taper<T> taper(R, root, eps);
  T slope = rounded(wide(R, grad) * (taper.ratio * taper.ratio) / (taper.clamped * T(2)));
  grad_x = grad == 0 ? grad : slope;
}

SAFEFFT_FORMULA sqrt_backward(Complex<T> grad, Complex<T> root, Eps<T> eps, Complex<T>& grad_x) {
  Split<T> s(R, root);
  Taper<T> taper(s, eps);
  grad_x = rounded(s.direction * wide(R, grad) * (taper.ratio * taper.ratio) /
                   (taper.clamped * T(2)));
  grad_x = select((grad.re == 0) & (grad.im == 0), grad, grad_x);
}

// For a p that is not whole.
SAFEFFT_FORMULA pow_forward(T x, Number p, T& out) {
  T at_zero = p.is_positive() ? T(0) : infinity<T>();
  T power = rounded(pow(R, wide_abs(R, x), Power<T>(p.value)));
  out = x == 0 ? at_zero : ((x < 0) & !is_infinite(x)) ? infinity<T>() * 0 : power;
}

// A negative x has a power if p is whole, and then the slope's sign is (−1)^(p−1).
SAFEFFT_FORMULA pow_backward(T grad, T x, Eps<T> eps, Number p, T& grad_x) {
  Narrowed<T> parts(p.value);
  T parity = abs(parts.high - 2 * nearest_integer(parts.high / 2));  // 0 or 1 if p is whole
  T left = 2 * parity - 1 + sqrt(parity * (parity - 1) - abs(parts.low));  // and NaN if it is not
  Wide<T> size = wide_abs(R, x);
  Wide<T> clamped = nonzero(select(abs(x) < eps.in(R), wide(R, eps.value), size));
  Wide<T> square = clamped * clamped;
  T tail = kAvoidsDouble<T> ? fma(clamped.mantissa, clamped.mantissa, -square.mantissa) : 0;
  Wide<T> gain = pow(R, square, Power<T>::half_of(p.value, -1), tail) * parts.high;
  T slope = rounded(size * gain * wide(R, grad));
  grad_x = ((x < 0) & (grad != 0)) ? slope * left : slope;
}

// p·x^(p−1) for p of 2 or 3, which needs no logarithm.
SAFEFFT_FORMULA whole_pow_backward(T grad, T x, Eps<T>, Number p, T& grad_x) {
  Wide<T> base = wide(R, x), one{1, 0};
  grad_x = rounded(wide(R, grad) * p.as<T>() * base * select(p.as<T>() == 3, base, one));
}

// The same for p of −1 or −1/2.
SAFEFFT_FORMULA inverse_pow_backward(T grad, T x, Eps<T> eps, Number p, T& grad_x) {
  Taper<T> taper(R, x, eps);
  Wide<T> clamped = taper.clamped;
  T half = R == kModerate ? T(0) : nearest_integer(clamped.exponent / 2);
  half = is_infinite(x) ? clamped.exponent / 2 : half;
  Wide<T> root{sqrt(clamped.mantissa * two_to(clamped.exponent - 2 * half)), half};
  bool is_root = p.as<T>() != -1;
  Wide<T> gain = taper.ratio / (clamped * select(is_root, root, clamped)) * p.as<T>();
  T slope = rounded(wide(R, grad) * gain);
  grad_x = (is_root & (x < 0) & (grad != 0)) ? infinity<T>() * 0 : slope;
}

// conj(p·z^(p−1)) is the gradient of |z|^p, turned back by p·angle(z).
SAFEFFT_FORMULA complex_pow_backward(Complex<T> grad, Complex<T> z, Eps<T> eps, Number p,
                                     Complex<T>& grad_z) {
  Complex<T> turn = phasor(Angle<T>{-p.as<T>() * argument(z), false}) * p.as<T>();
  grad_z = rounded(turn * power_slope(Split<T>(R, z), eps, p.value) * wide(R, grad));
}

SAFEFFT_FORMULA whole_complex_pow_backward(Complex<T> grad, Complex<T> z, Eps<T>, Number p,
                                           Complex<T>& grad_z) {
  WideComplex<T> base = wide(R, conj(z));
  bool is_cube = p.as<T>() == 3;
  WideComplex<T> rest{select(is_cube, base.mantissa, {1, 0}), is_cube ? base.exponent : T(0)};
  grad_z = rounded(wide(R, grad) * p.as<T>() * base * rest);
}

// The exact square keeps the digits of log|z| near |z| = 1.
SAFEFFT_FORMULA log_forward(Complex<T> z, Complex<T>& out) {
  Split<T> s(R, z);
  T square = s.square.mantissa;
  T special = s.far ? infinity<T>() : square == 0 ? -infinity<T>() : square;
  out = {((square > 0) & !s.far) ? log(s.square, s.square_tail()) / 2 : special, argument(z)};
}

SAFEFFT_FORMULA log_to_base_forward(Complex<T> z, Number scale, Complex<T>& out) {
  log_forward<R>(z, out);
  out = out * scale.as<T>();
}

// Of scale·log(x).
SAFEFFT_FORMULA real_log_to_base_backward(T grad, T x, Eps<T> eps, Number scale, T& grad_x) {
  Taper<T> taper(R, x, eps);
  grad_x = rounded(wide(R, grad) * scale.as<T>() * taper.ratio / taper.clamped);
  grad_x = flip_sign(grad_x, bits(x));
}

SAFEFFT_FORMULA tapered_log_backward(T grad, T x, Eps<T> eps, T& grad_x) {
  real_log_to_base_backward<R>(grad, x, eps, {1}, grad_x);
}

// With an eps of 0, which is the default, nothing needs scaling.
SAFEFFT_FORMULA real_log_backward(T grad, T x, Eps<T>, T& grad_x) {
  grad_x = grad / (x == 0 ? infinity<T>() : x);
}

SAFEFFT_FORMULA log_to_base_backward(Complex<T> grad, Complex<T> z, Eps<T> eps, Number scale,
                                     Complex<T>& grad_z) {
  Split<T> s(R, z);
  grad_z = rounded(s.point * wide(R, grad) * scale.as<T>() / clamped_square(s, eps));
}

SAFEFFT_FORMULA log_backward(Complex<T> grad, Complex<T> z, Eps<T> eps, Complex<T>& grad_z) {
  log_to_base_backward<R>(grad, z, eps, {1}, grad_z);
}

SAFEFFT_FORMULA clamped_log10_backward(T grad, T x, T low, T& grad_x, T& grad_low) {
  bool is_under = x < low;
  T slope = grad * T(0.4342944819032518) / (is_under ? low : x);  // that is 1/ln 10
  grad_x = is_under ? T(0) : slope;
  grad_low = is_under ? slope : T(0);
}

// a·conj(b)/|b|². A real divisor, which may be 0, just divides each part; zeros then get
// torch's signs, which choose the side of a later logarithm's cut.
SAFEFFT_FORMULA div_forward(Complex<T> a, Complex<T> b, Complex<T>& out) {
  Split<T> s(R, b);
  Wide<T> square = rescaled(s.point, s.square.mantissa);
  Complex<T> signed_a{a.re + copysign(T(0), a.im), a.im - copysign(T(0), a.re)};
  out = select(b.im == 0, signed_a / b.re, rounded(conj(s.point.mantissa) * wide(R, a) / square));
}

// For p of −1 or −1/2.
SAFEFFT_FORMULA inverse_complex_pow_forward(Complex<T> z, Number p, Complex<T>& out) {
  Complex<T> root;
  sqrt_forward<R>(z, root);
  div_forward<R>({1, 0}, select(p.as<T>() == -1, z, root), out);
}

// A zero gradient at a zero divisor must not become 0/0.
SAFEFFT_FORMULA real_div_numerator_backward(T grad, T b, T& grad_a) {
  grad_a = grad / (((grad == 0) & (b == 0)) ? T(1) : b);
}

SAFEFFT_FORMULA div_numerator_backward(Complex<T> grad, Complex<T> b, Complex<T>& grad_a) {
  div_forward<R>(grad, conj(b), grad_a);
  bool pole = (b.re == 0) & (b.im == 0);
  grad_a = {(pole & (grad.re == 0)) ? T(0) : grad_a.re, (pole & (grad.im == 0)) ? T(0) : grad_a.im};
}

SAFEFFT_FORMULA real_div_backward(T grad, T a, T b, Eps<T> eps, T& grad_a, T& grad_b) {
  real_div_numerator_backward<R>(grad, b, grad_a);
  Taper<T> taper(R, b, eps);
  grad_b = -rounded(wide(R, grad) * wide(R, a) * (taper.ratio / (taper.clamped * taper.clamped)));
}

SAFEFFT_FORMULA div_backward(Complex<T> grad, Complex<T> a, Complex<T> b, Eps<T> eps,
                             Complex<T>& grad_a, Complex<T>& grad_b) {
  div_numerator_backward<R>(grad, b, grad_a);
  Split<T> s(R, b);
  Taper<T> taper(s, eps);
  Wide<T> slope = taper.ratio / (taper.clamped * taper.clamped) * T(-1);
  grad_b = rounded(s.direction * (s.direction * wide(R, grad)) * wide(R, conj(a)) * slope);
}

}  // namespace safefft::formulas
