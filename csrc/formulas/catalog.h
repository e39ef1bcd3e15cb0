// The one list from which every dtype, instruction set and CUDA variant is made.
#pragma once

#include "arithmetic.h"
#include "pointwise.h"
#include "radial.h"
#include "special.h"

// X(formula, scales): whether it scales its inputs, and so is quicker on moderate ones.
#define SAFEFFT_POINTWISE_KERNELS(X) \
  X(abs_forward, true) \
  X(abs_backward, true) \
  X(real_abs_backward, false) \
  X(hypot_forward, true) \
  X(hypot_backward, true) \
  X(abs_pow_forward, true) \
  X(abs_pow_backward, true) \
  X(log_abs_forward, true) \
  X(float16_log_abs_forward, true) \
  X(log_abs_backward, true) \
  X(compress_forward, true) \
  X(compress_backward, true) \
  X(angle_forward, false) \
  X(angle_backward, true) \
  X(atan2_forward, false) \
  X(atan2_backward, true) \
  X(sgn_forward, true) \
  X(sgn_backward, true) \
  X(wrap_phase_forward, false) \
  X(polar_forward, false) \
  X(polar_backward, true) \
  X(to_polar_forward, true) \
  X(to_polar_backward, true) \
  X(modulate_forward, true) \
  X(modulate_backward, true) \
  X(complex_modulate_forward, true) \
  X(complex_modulate_backward, true) \
  X(with_magnitude_forward, true) \
  X(with_magnitude_backward, true) \
  X(mod_relu_forward, true) \
  X(mod_relu_backward, true) \
  X(map_radius_forward, true) \
  X(map_radius_backward, true) \
  X(map_region, false) \
  X(map_magnitude_forward, false) \
  X(map_magnitude_backward, false) \
  X(slope_forward, true) \
  X(slope_backward, true) \
  X(sqrt_forward, true) \
  X(real_sqrt_forward, false) \
  X(sqrt_backward, true) \
  X(real_sqrt_backward, true) \
  X(pow_forward, true) \
  X(pow_backward, true) \
  X(whole_pow_backward, true) \
  X(inverse_pow_backward, true) \
  X(inverse_complex_pow_forward, true) \
  X(complex_pow_backward, true) \
  X(whole_complex_pow_backward, true) \
  X(log_forward, true) \
  X(log_to_base_forward, true) \
  X(log_backward, true) \
  X(tapered_log_backward, true) \
  X(real_log_backward, false) \
  X(log_to_base_backward, true) \
  X(real_log_to_base_backward, true) \
  X(div_forward, true) \
  X(div_backward, true) \
  X(real_div_backward, true) \
  X(div_numerator_backward, true) \
  X(real_div_numerator_backward, false) \
  X(asin_backward, false) \
  X(acos_backward, false) \
  X(exp_forward, false) \
  X(exp_backward, false) \
  X(exprel_forward, false) \
  X(exprel_backward, false) \
  X(sigmoid_forward, false) \
  X(sigmoid_backward, false) \
  X(real_sinc_forward, false) \
  X(real_sinc_backward, false) \
  X(real_tensor_pow_backward, true) \
  X(clamped_log10_backward, false) \
  X(floored_abs_forward, false) \
  X(floored_abs_backward, false)
