// The pointwise ops, one element each; safefft/_pointwise/ has the same in torch.
//
// Arguments come in this order: incoming gradients, inputs, eps, the power p, and then, by
// reference, the results. R says what the loop knows of the inputs' sizes; see wide.h.
#pragma once

#include "guard.h"

#define SAFEFFT_FORMULA template <Range R, class T> SAFEFFT_INLINE void

namespace safefft {

// A Python number, the same for every element and not rounded to T.
struct Number {
  double value;

  template <class T>
  SAFEFFT_INLINE T as() const { return narrow<T>(value); }

  // Of the double, which a float may round to 0.
  SAFEFFT_INLINE bool is_zero() const { return kIsGpu ? bits(value) << 1 == 0 : value == 0; }
  SAFEFFT_INLINE bool is_positive() const { return kIsGpu ? Index(bits(value)) > 0 : value > 0; }
};

namespace formulas {

// Magnitudes

SAFEFFT_FORMULA abs_forward(Complex<T> z, T& out) { out = Split<T>(R, z).magnitude; }

// Only the second derivative tapers under eps.
SAFEFFT_FORMULA abs_backward(T grad, Complex<T> z, Eps<T>, Complex<T>& grad_z) {
  grad_z = Split<T>(R, z).direction * grad;
}

SAFEFFT_FORMULA real_abs_backward(T grad, T x, T& grad_x) { grad_x = sign(x) * grad; }

SAFEFFT_FORMULA hypot_forward(T x, T y, T& out) { abs_forward<R>({x, y}, out); }

// Each input is its own tensor, so the smaller keeps its digits even where x/radius underflows.
SAFEFFT_FORMULA hypot_backward(T grad, T x, T y, Eps<T>, T& grad_x, T& grad_y) {
  Split<T> z(R, {x, y});
  Wide<T> g = wide(R, grad), radius = nonzero(z.radius);
  grad_x = z.far ? z.direction.re * grad : rounded(wide(R, x) * (g / radius));
  grad_y = z.far ? z.direction.im * grad : rounded(wide(R, y) * (g / radius));
}

SAFEFFT_FORMULA abs_pow_forward(Complex<T> z, Number p, T& out) {
  Split<T> s(R, z);
  out = s.far ? infinity<T>() : rounded(s.power(p.value));
}

SAFEFFT_FORMULA abs_pow_backward(T grad, Complex<T> z, Eps<T> eps, Number p,
                                 Complex<T>& grad_z) {
  grad_z = rounded(power_slope(Split<T>(R, z), eps, p.value) * (wide(R, grad) * p.as<T>()));
}

SAFEFFT_FORMULA log_abs_forward(Complex<T> z, Eps<T> floor, T& out) {
  Split<T> s(R, z);
  Wide<T> limit = wide(kAny, floor.value);  // a tiny floor counts as moderate, and matters at 0
  Wide<T> square =
      select(s.is_under(floor.value) | (s.square.mantissa == 0), limit * limit, s.square);
  T special = square.mantissa == 0 ? -infinity<T>() : s.far ? infinity<T>() : square.mantissa;
  out = ((square.mantissa > 0) & !s.far) ? log(square) / 2 : special;
}

SAFEFFT_FORMULA float16_log_abs_forward(Complex<T> z, Eps<T>, T& out) {
  log_abs_forward<R>(z, {T(0x1p-24)}, out);
}

SAFEFFT_FORMULA log_abs_backward(T grad, Complex<T> z, Eps<T> floor, Complex<T>& grad_z) {
  grad_z = rounded(log_slope(Split<T>(R, z), floor, wide(R, grad)));
}

SAFEFFT_FORMULA compress_forward(Complex<T> z, Number p, Complex<T>& out) {
  Split<T> s(R, z);
  out = rounded(s.direction * s.power(p.value));
}

// Across z the slope is |z|^(p−1); along it, p times that.
SAFEFFT_FORMULA compress_backward(Complex<T> grad, Complex<T> z, Eps<T> eps, Number p,
                                  Complex<T>& grad_z) {
  Split<T> s(R, z);
  WideComplex<T> g = wide(R, grad);
  Complex<T> local{dot(s.direction, g.mantissa) * p.as<T>(), cross(s.direction, g.mantissa)};
  grad_z = rounded(power_slope(s, eps, p.value) * rescaled(g, local));
}

// max(|z|, floor), where squares are in range.
SAFEFFT_FORMULA floored_abs_forward(Complex<T> z, T floor, T& out) {
  out = max(sqrt(dot(z, z)), floor);
}

SAFEFFT_FORMULA floored_abs_backward(T grad, Complex<T> z, T floor, Complex<T>& grad_z) {
  grad_z = z * (grad / max(sqrt(dot(z, z)), floor));
}

// Phases

SAFEFFT_FORMULA angle_forward(Complex<T> z, T& out) { out = argument(z); }

SAFEFFT_FORMULA angle_backward(T grad, Complex<T> z, Eps<T> eps, Complex<T>& grad_z) {
  grad_z = times_i(rounded(log_slope(Split<T>(R, z), eps, wide(R, grad))));
}

SAFEFFT_FORMULA atan2_forward(T y, T x, T& out) { out = argument<T>({x, y}); }

// As in hypot_backward, each input keeps its own exponent.
SAFEFFT_FORMULA atan2_backward(T grad, T y, T x, Eps<T> eps, T& grad_y, T& grad_x) {
  Split<T> z(R, {x, y});
  Wide<T> slope = wide(R, grad) / clamped_square(z, eps);
  grad_y = rounded(wide(R, z.far ? z.point.mantissa.re : x) * slope);
  grad_x = -rounded(wide(R, z.far ? z.point.mantissa.im : y) * slope);
}

SAFEFFT_FORMULA sgn_forward(Complex<T> z, Complex<T>& out) { out = Split<T>(R, z).direction; }

// sgn(z) = exp(i·angle(z)), so only the part of the gradient across z counts.
SAFEFFT_FORMULA sgn_backward(Complex<T> grad, Complex<T> z, Eps<T> eps, Complex<T>& grad_z) {
  Split<T> s(R, z);
  grad_z = times_i(rounded(log_slope(s, eps, cross(s.direction, wide(R, grad)))));
}

SAFEFFT_FORMULA wrap_phase_forward(Angle<T> angle, T& out) { out = wrapped(angle); }

// Between polar and Cartesian

SAFEFFT_FORMULA polar_forward(T magnitude, Angle<T> angle, Complex<T>& out) {
  out = phasor(angle) * magnitude;
}

SAFEFFT_FORMULA polar_backward(Complex<T> grad, T magnitude, Angle<T> angle, T& grad_magnitude,
                               T& grad_angle) {
  Complex<T> heading = phasor(angle);
  WideComplex<T> g = wide(R, grad);
  grad_magnitude = rounded(dot(heading, g));
  grad_angle = rounded(cross(heading, g) * wide(R, magnitude));
}

SAFEFFT_FORMULA to_polar_forward(Complex<T> z, T& magnitude, T& phase) {
  abs_forward<R>(z, magnitude);
  angle_forward<R>(z, phase);
}

SAFEFFT_FORMULA to_polar_backward(T grad_magnitude, T grad_phase, Complex<T> z, Eps<T> eps,
                                  Complex<T>& grad_z) {
  Split<T> s(R, z);
  grad_z = s.heading() * grad_magnitude + times_i(rounded(log_slope(s, eps, wide(R, grad_phase))));
}

SAFEFFT_FORMULA modulate_forward(Complex<T> z, T gain, Angle<T> phase, Complex<T>& out) {
  out = rounded(phasor(phase) * wide(R, z) * wide(R, gain));
}

SAFEFFT_FORMULA modulate_backward(Complex<T> grad, Complex<T> z, T gain, Angle<T> phase,
                                  Complex<T>& grad_z, T& grad_gain, T& grad_phase) {
  WideComplex<T> g = conj(phasor(phase)) * wide(R, grad), point = wide(R, z);
  Wide<T> size = rescaled(point, T(1));
  grad_z = rounded(g * wide(R, gain));
  grad_gain = rounded(dot(point.mantissa, g) * size);
  grad_phase = rounded(cross(point.mantissa, g) * size * wide(R, gain));
}

SAFEFFT_FORMULA complex_modulate_forward(Complex<T> z, Complex<T> gain, Angle<T> phase,
                                         Complex<T>& out) {
  out = rounded(phasor(phase) * wide(R, z) * wide(R, gain));
}

SAFEFFT_FORMULA complex_modulate_backward(Complex<T> grad, Complex<T> z, Complex<T> gain,
                                          Angle<T> phase, Complex<T>& grad_z, Complex<T>& grad_gain,
                                          T& grad_phase) {
  WideComplex<T> g = conj(phasor(phase)) * wide(R, grad), by_gain = g * wide(R, conj(z));
  WideComplex<T> by_exponent = by_gain * wide(R, conj(gain));
  grad_z = rounded(g * wide(R, conj(gain)));
  grad_gain = rounded(by_gain);
  grad_phase = rounded(by_exponent).im;
}

SAFEFFT_FORMULA with_magnitude_forward(Complex<T> z, T magnitude, Complex<T>& out) {
  out = Split<T>(R, z).heading() * magnitude;
}

SAFEFFT_FORMULA with_magnitude_backward(Complex<T> grad, Complex<T> z, T magnitude, Eps<T> eps,
                                        Complex<T>& grad_z, T& grad_magnitude) {
  Split<T> s(R, z);
  WideComplex<T> g = wide(R, grad);
  Wide<T> across = cross(s.heading(), g);
  magnitude = ((across.mantissa == 0) & is_infinite(magnitude)) ? T(0) : magnitude;  // 0·∞ is 0
  grad_z = times_i(rounded(log_slope(s, eps, across * wide(R, magnitude))));
  grad_magnitude = rounded(dot(s.heading(), g));
}

// z + bias·sgn(z), so that with no bias it is the identity at 0 too.
SAFEFFT_FORMULA mod_relu_forward(Complex<T> z, T bias, Complex<T>& out) {
  Split<T> s(R, z);
  out = select(s.magnitude < -bias, Complex<T>{}, fma(s.direction, bias, z));
}

SAFEFFT_FORMULA mod_relu_backward(Complex<T> grad, Complex<T> z, T bias, Eps<T> eps,
                                  Complex<T>& grad_z, T& grad_bias) {
  Split<T> s(R, z);
  grad = select(s.magnitude < -bias, Complex<T>{}, grad);
  WideComplex<T> g = wide(R, grad);
  grad_z = grad + times_i(rounded(log_slope(s, eps, cross(s.direction, g) * wide(R, bias))));
  grad_bias = rounded(dot(s.direction, g));
}

// What plain-torch derivatives are made of: c times the gradient of |z|^p, or of log|z| if p is 0

SAFEFFT_FORMULA slope_forward(Complex<T> c, Complex<T> z, Eps<T> eps, Number p, Complex<T>& out) {
  T factor = p.is_zero() ? T(1) : p.as<T>();
  out = rounded(power_slope(Split<T>(R, z), eps, p.value) * (wide(R, c) * factor));
}

// The slope is c·z·gain. Above eps the gain changes along z, which adds the term in p − 2.
SAFEFFT_FORMULA slope_backward(Complex<T> grad, Complex<T> c, Complex<T> z, Eps<T> eps, Number p,
                               Complex<T>& grad_c, Complex<T>& grad_z) {
  Split<T> s(R, z);
  bool is_under = s.is_under(eps.value) | (s.square.mantissa == 0);
  Wide<T> limit = wide(kAny, eps.value), square = select(is_under, limit * limit, s.square);
  square = select(p.as<T>() == 2, nonzero(square), square);  // 0^0 is 1
  Power<T> half = Power<T>::half_of(p.value, -1);
  Wide<T> gain = pow(kAny, square, half, clamped_square_tail(s, eps)) *
                 (p.is_zero() ? T(1) : p.as<T>());
  WideComplex<T> g = wide(R, grad) * gain, w = g * wide(R, conj(c));
  T along = is_under ? T(0) : 2 * half.high * dot(s.direction, w.mantissa);
  grad_c = rounded(g * rescaled(s.point, conj(s.point.mantissa)));
  grad_z = rounded(rescaled(w, w.mantissa + s.direction * along));
}

}  // namespace formulas
}  // namespace safefft
