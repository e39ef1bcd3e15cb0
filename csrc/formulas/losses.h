// The losses as tasks of the sweep; see tasks.h. They are the fused forms of
// safefft/_spectral/losses/formulas.py, which says what they mean.
//
// A loss replaces x with the slope of its first term by x, and y with that of its second. The first
// is `kDistance`, and the second `kGap`, for convergence.
#pragma once

#include "tasks.h"

namespace safefft::tasks {

template <class T>
SAFEFFT_INLINE bool is_zero(Complex<T> z) {
  return (z.re == 0) & (z.im == 0);
}

// A frame is stuck if, of the bins or bands where y is over the floor, x is under it in more than a
// quarter: that is, if their votes add up to more than 0.
template <class T>
SAFEFFT_INLINE T stuck_vote(T x, T y, T floor) {
  return y <= floor ? T(0) : x <= floor ? T(3) : T(-1);
}

// A frame tapers if the sum of its votes is over this.
template <class T>
SAFEFFT_INLINE T votes_needed(T untapered) {
  return untapered == 0 ? T(0) : infinity<T>();
}

// In a frame that tapers, a bin of x that is exactly 0 takes its slopes at y's. Puts that anchor
// in its place, and gives its size.
template <class At, class Bins>
SAFEFFT_INLINE auto anchored(At at, Bins& x, Bins& y, bool tapers) {
  bool is_lost = is_zero(at.x()) & tapers;
  auto own = at[x], other = at[y];
  at.set_x(select(is_lost, at.y(), at.x()));
  return is_lost ? other : own;
}

// `IsUsual` spares a GPU some work, if p is 1 and w_lin is 0.
template <class T, bool IsUsual = false>
struct Magnitudes : Task<2> {
  alignas(8) T w_log, w_lin, p, w_sc, untapered;

  template <class Frame>
  SAFEFFT_INLINE void apply(Frame& frame) const {
    const Clip<T> clip = frame.clip;
    const T floor = clip.floor, to_target = clip.scale * quick::reciprocal(clip.target_scale);
    const T needed = votes_needed(untapered);
    auto x = frame.bins(0), y = frame.bins(1);
    typename Frame::Number votes{};
    auto measure = [&](auto size_of) SAFEFFT_LAMBDA {
      frame.each_bin(SAFEFFT_AT {
        T a = size_of(at.x()), b = size_of(at.y()), vote = stuck_vote(a, b, floor);
        at[x] = a <= floor ? floor : a, at[y] = b <= floor ? floor : b;
        at[votes] += vote, at[frame.terms[kHeard]] += abs(vote);
      });
    };
    // In a clip that was scaled down, the square of a bin over the floor may underflow.
    if (clip.scale == 1)
      measure([](Complex<T> z) SAFEFFT_LAMBDA { return quick::sqrt(dot(z, z)); });
    else measure([](Complex<T> z) SAFEFFT_LAMBDA { return quick::Polar<T>(z).size; });

    votes = frame.total(votes);
    auto anchor = frame.bins(2);
    frame.each_bin(SAFEFFT_AT {  // x becomes the slope of its floored size
      bool tapers = at[votes] > needed, is_flat = (at[x] <= floor) & !tapers;
      T size = at[anchor] = anchored(at, x, y, tapers);
      at.set_x(at.x() * (quick::reciprocal(size) * (is_flat ? T(0) : T(1))));
    });

    // |gap|^p is gap times its sign, or times itself. The sizes x and y become the slopes of the
    // two terms by the first.
    const T w_linear = w_lin * clip.scale * (p == 2 ? clip.scale : 1), l1 = 2 - p, l2 = p - 1;
    auto compare = [&](auto at, auto& x, auto& y, auto& anchor) SAFEFFT_LAMBDA {
      T gap = at[x] - at[y], log_gap = quick::log_ratio(at[x], at[y]), size = at[y] * to_target;
      T by_log = w_log * sign(gap), inverse = quick::reciprocal(at[anchor]);
      auto& distance = at[frame.terms[kDistance]];
      if constexpr (IsUsual) {
        at[x] = by_log * inverse;
      } else {
        by_log = fma(by_log, l1, w_log * l2 * log_gap);
        T by_gap = fma(w_linear * l1, sign(gap), w_linear * l2 * gap);
        at[x] = p * fma(by_log, inverse, by_gap), distance = fma(by_gap, gap, distance);
      }
      distance = fma(by_log, log_gap, distance), at[y] = 2 * gap;
      at[frame.terms[kGap]] = fma(gap, gap, at[frame.terms[kGap]]);
      at[frame.terms[kEnergy]] = fma(size, size, at[frame.terms[kEnergy]]);
    };
    if (frame.has_bands()) {
      auto a = frame.bands(0), b = frame.bands(1), c = a;
      frame.gather(x, y, a, b);
      if (frame.is_any_over(votes, needed)) frame.gather(anchor, c = frame.bands(2));
      frame.each_band(SAFEFFT_AT { compare(at, a, b, c); });
      if (frame.has_slopes()) frame.spread(a, x), frame.spread(b, y);
    } else {
      frame.each_bin(SAFEFFT_AT { compare(at, x, y, anchor); });
    }
    if (!frame.has_slopes()) return;
    frame.each_bin(SAFEFFT_AT {
      Complex<T> slope = at.x();
      at.set_x(slope * at[x]), at.set_y(slope * at[y]);
    });
  }
};

template <class T>
struct Angles : Task<2> {
  alignas(8) T eps, round_off, untapered;

  template <class Frame>
  SAFEFFT_INLINE void apply(Frame& frame) const {
    const T floor = frame.clip.floor, needed = votes_needed(untapered);
    constexpr T turn = 4 * Format<T>::half_pi;
    auto x = frame.bins(0), y = frame.bins(1);
    typename Frame::Number votes{}, peak_x{}, peak_y{};
    frame.each_bin(SAFEFFT_AT {
      T a = at[x] = quick::Polar<T>(at.x()).size, b = at[y] = quick::Polar<T>(at.y()).size;
      at[votes] += stuck_vote(a, b, floor);
      at[peak_x] = max(a, T(at[peak_x])), at[peak_y] = max(b, T(at[peak_y]));
    });
    votes = frame.total(votes), peak_x = frame.highest(peak_x), peak_y = frame.highest(peak_y);
    frame.each_bin(SAFEFFT_AT {
      T a = argument(at.x() + Complex<T>{0, 0}), gap = a - argument(at.y() + Complex<T>{0, 0});
      T slack = at[peak_x] * quick::reciprocal(at[x]) + at[peak_y] * quick::reciprocal(at[y]);
      gap -= min(slack * round_off, T(1)) + abs(gap) > turn ? turn * sign(a) : T(0);
      at[frame.terms[kDistance]] += gap * gap;
      T inverse = quick::reciprocal(max(T(at[x]), at[votes] > needed ? floor : eps));
      at.set_x(times_i(at.x() * inverse) * (2 * gap * inverse));
    });
  }
};

template <class T>
struct Differences : Task<2> {
  alignas(8) T w_complex;

  template <class Frame>
  SAFEFFT_INLINE void apply(Frame& frame) const {
    const T weight = w_complex * frame.clip.scale;
    frame.each_bin(SAFEFFT_AT {
      quick::Polar<T> gap(at.x() - at.y());
      at[frame.terms[kDistance]] += gap.size * weight;
      at.set_x(gap.direction * weight);
    });
  }
};

template <class T>
struct Mels : Task<2> {
  alignas(8) T w_log, w_lin, untapered;

  template <class Frame>
  SAFEFFT_INLINE void apply(Frame& frame) const {
    const T floor = frame.clip.floor, needed = votes_needed(untapered);
    auto x = frame.bins(0), y = frame.bins(1);
    typename Frame::Number energy_x{}, energy_y{}, votes{}, by_width{};
    frame.each_bin(SAFEFFT_AT {
      T a = dot(at.x(), at.x()), b = dot(at.y(), at.y());
      at[x] = quick::sqrt(a), at[y] = quick::sqrt(b), at[energy_x] += a, at[energy_y] += b;
    });
    // Beside this much energy, a bin whose square underflows is less than the FFT's round-off.
    const T least_energy = least_normal<T>() * kExponentUnit<T> * kExponentUnit<T>;
    T least_size = sqrt(least_normal<T>());
    if (!(frame.is_own_within(energy_x, least_energy) &&
          frame.is_own_within(energy_y, least_energy))) {
      least_size = least_normal<T>();
      frame.each_bin(SAFEFFT_AT {
        at[x] = quick::Polar<T>(at.x()).size, at[y] = quick::Polar<T>(at.y()).size;
      });
    }

    auto a = frame.bands(0), b = frame.bands(1), anchor = a;
    frame.gather(x, y, a, b);
    frame.each_band(SAFEFFT_AT {
      T vote = stuck_vote(at[a], at[b], floor);
      at[votes] += vote, at[by_width] += vote * at.width();
    });
    votes = frame.larger(frame.total(votes), frame.total(by_width));
    if (frame.is_any_over(votes, needed)) {
      frame.each_bin(SAFEFFT_AT { at[x] = anchored(at, x, y, at[votes] > needed); });
      frame.gather(x, anchor = frame.bands(2));
    }

    frame.each_band(SAFEFFT_AT {  // a becomes the slope by itself
      T gap = at[a] - at[b], high_a = max(T(at[a]), floor), high_b = max(T(at[b]), floor);
      T by_log = w_log * sign(high_a - high_b), by_gap = w_lin * sign(gap);
      at[frame.terms[kDistance]] += fma(by_log, quick::log_ratio(high_a, high_b), by_gap * gap);
      T size = at[anchor], inverse = quick::reciprocal(max(size, floor));
      T share = size > floor ? T(1) : at[votes] > needed ? size * inverse : T(0);
      at[a] = fma(by_log * share, inverse, by_gap);
    });
    if (!frame.has_slopes()) return;
    frame.spread(a, y);
    frame.each_bin(
        SAFEFFT_AT { at.set_x(at.x() * quick::reciprocal(max(T(at[x]), least_size)) * T(at[y])); });
  }
};

template <class T>
struct Compressed : Task<2> {
  double power;
  alignas(8) T w_mag, w_complex;

  template <class Frame>
  SAFEFFT_INLINE void apply(Frame& frame) const {
    frame.are_spectra_moderate() ? compare<kModerate>(frame) : compare<kAny>(frame);
  }

  // Across the anchor the slope of compression is |z|^(p−1); along it, p times that.
  template <Range R, class Frame>
  SAFEFFT_INLINE void compare(Frame& frame) const {
    const double power = this->power;
    const T floor = frame.clip.floor, p = narrow<T>(power);
    const Power<T> half = Power<T>::half_of(power);
    frame.each_bin(SAFEFFT_AT {
      Complex<T> x = at.x(), y = at.y();
      Split<T> a(R, x), b(R, y), anchor(R, select(is_zero(x), y, x));
      T abs_x = rounded(pow(R, a.square, half)), abs_y = rounded(pow(R, b.square, half));
      T abs_gap = abs_x - abs_y;
      Complex<T> gap = a.direction * abs_x - b.direction * abs_y;
      at[frame.terms[kDistance]] += fma(w_mag * abs_gap, abs_gap, w_complex * dot(gap, gap));

      Complex<T> direction = select(is_zero(x), b.direction, a.direction);
      T along = p * fma(w_mag, abs_gap, w_complex * dot(direction, gap));
      Complex<T> local{along, w_complex * cross(direction, gap)};
      at.set_x(rounded(power_slope(anchor, {floor}, power)) * (local * T(2)));
    });
  }
};

// A bin's `gap`, and its neighbours'. For one that is missing, the bin's own stands in.
template <class T>
struct Gaps {
  T own, below, above, before, after;
  T weight;  // 0 in a frame that is there only as the one before another
};

// `looks_around` makes the sweep take each bin's `gap` first, in the frames before and after too.
template <class T>
struct Phases : Task<2> {
  static constexpr bool looks_around = true;
  alignas(8) T w_phase, w_group_delay, w_frequency;

  // Adding 0 clears the signs of zeros, which differ between FFTs.
  static SAFEFFT_INLINE T gap(Complex<T> x, Complex<T> y) {
    return argument(x + Complex<T>{0, 0}) - argument(y + Complex<T>{0, 0});
  }

  // The shorter way round, for an angle of a few turns at most.
  static SAFEFFT_INLINE T arc(T angle) {
    constexpr T turn = 4 * Format<T>::half_pi;
    return angle - turn * nearest_integer(angle * (1 / turn));
  }

  template <class Frame>
  SAFEFFT_INLINE void apply(Frame& frame) const {
    auto slopes = frame.bins(0);
    frame.each_bin(SAFEFFT_AT {
      Gaps<T> e = at.gaps();
      T phase = arc(e.own), delay = arc(e.own - e.below), frequency = arc(e.own - e.before);
      at[frame.terms[kDistance]] +=
          fma(w_phase, abs(phase), fma(w_group_delay, abs(delay), w_frequency * abs(frequency)));
      T within =
          fma(w_phase, sign(phase), w_group_delay * (sign(delay) - sign(arc(e.above - e.own))));
      at[slopes] =
          fma(e.weight, within, w_frequency * (sign(frequency) - sign(arc(e.after - e.own))));
    });
    if (!frame.has_slopes()) return;
    frame.are_spectra_moderate() ? pull<kModerate>(frame, slopes) : pull<kAny>(frame, slopes);
  }

  template <Range R, class Frame, class Bins>
  SAFEFFT_INLINE void pull(Frame& frame, Bins& slopes) const {
    frame.replace_x(slopes, [floor = frame.clip.floor](Complex<T> z, T slope) SAFEFFT_LAMBDA {
      return formulas::angle_backward<R>(slope, z, {floor}, z), z;
    });
  }
};

}  // namespace safefft::tasks
