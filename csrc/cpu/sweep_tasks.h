// What a sweep does with each vector of spectra. The losses are the twins of the measures in
// safefft/nn/_losses/measures.py; the maths at each bin is in csrc/formulas.
#pragma once

#include <algorithm>

#include "../formulas/losses.h"
#include "lanes.h"
#include "staging.h"
#include "sweep.h"

namespace safefft::cpu {

template <class T>
using Column = std::vector<Reals<T>>;

// The frames in the lanes. A task replaces the spectra with its first and second slopes.
template <class T>
struct Group {
  Index bins, first;  // `first` is the frame in lane 0
  T floor;
  Complexes<T>*x, *y;
  const Reals<T>* given;  // 0 in a lane that has no frame
  Reals<T>* output;
};

// Whether the formulas may skip scaling for these values.
template <class T, class Value>
SAFEFFT_INLINE bool are_moderate(const Value* values, Index count) {
  Sizes<T> sizes;
  const T* reals = reinterpret_cast<const T*>(values);
  count *= sizeof(Value) / sizeof(T);
  for (Index i = 0; i < count; ++i) sizes.expect_moderate(reals[i]);
  return sizes.are_within();
}

// A filter bank, less the zeros at the ends of each band. With no bands it passes bins through.
template <class T>
class Filters {
 public:
  explicit Filters(const Sweep<T>& job) : ends_(job.bands) {
    for (Index band = 0; band < job.bands; ++band) {
      auto weight = [&](Index bin) { return job.filters[bin * job.bands + band]; };
      Index low = 0, high = job.size / 2 + 1;
      while (low < high && weight(low) == 0) ++low;
      while (low < high && weight(high - 1) == 0) --high;
      ends_[band] = {low, high};
      for (Index bin = low; bin < high; ++bin) weights_.push_back(weight(bin));
    }
  }

  SAFEFFT_INLINE const Reals<T>* gather(const Reals<T>* bins, Reals<T>* bands) const {
    const T* weight = weights_.data();
    for (size_t band = 0; band < ends_.size(); ++band) {
      Reals<T> sum{};
      for (Index bin = ends_[band].first; bin < ends_[band].second; ++bin, ++weight) {
        SAFEFFT_EACH_LANE(lane)  // hot
          sum[lane] = fma(*weight, bins[bin][lane], sum[lane]);
      }
      bands[band] = sum;
    }
    return ends_.empty() ? bins : bands;
  }

  // The transpose of `gather`.
  SAFEFFT_INLINE const Reals<T>* spread(const Reals<T>* bands, Column<T>& column) const {
    if (ends_.empty()) return bands;
    std::fill(column.begin(), column.end(), Reals<T>{});
    const T* weight = weights_.data();
    Reals<T>* bins = column.data();
    for (size_t band = 0; band < ends_.size(); ++band) {
      for (Index bin = ends_[band].first; bin < ends_[band].second; ++bin, ++weight) {
        SAFEFFT_EACH_LANE(lane)  // hot
          bins[bin][lane] = fma(*weight, bands[band][lane], bins[bin][lane]);
      }
    }
    return bins;
  }

 private:
  std::vector<std::pair<Index, Index>> ends_;
  std::vector<T> weights_;
};

// filters·|x|^p; or, given that one's gradient, the slope by x. The options are p.
template <class T>
struct Spectrogram {
  static constexpr Index context = 0;
  const Sweep<T>& job;
  Filters<T> filters;
  Column<T> powers;

  explicit Spectrogram(const Sweep<T>& job) : job(job), filters(job), powers(job.size / 2 + 2) {}

  static SAFEFFT_INLINE void run(Spectrogram& self, Group<T> group) {
    double p = self.job.options[0];
    auto is_quick = [&]() SAFEFFT_LAMBDA {
      return are_moderate<T>(group.x, group.bins) && are_moderate<T>(&group.floor, 1);
    };
    if (self.job.slopes) {
      const Reals<T>* grad = self.filters.spread(group.given, self.powers);
      if (p == 2) pull<kAny, 2>(group, grad, p);
      else if (p == 1) pull<kAny, 1>(group, grad, p);
      else if (!is_quick() || !are_moderate<T>(grad, group.bins)) pull<kAny, 0>(group, grad, p);
      else pull<kModerate, 0>(group, grad, p);
      return;
    }
    Reals<T>* powers = self.job.bands ? self.powers.data() : group.output;
    if (p == 2) raise<kAny, 2>(group, powers, p);
    else if (p == 1) raise<kAny, 1>(group, powers, p);
    else if (is_quick()) raise<kModerate, 0>(group, powers, p);
    else raise<kAny, 0>(group, powers, p);
    self.filters.gather(powers, group.output);
  }

  // `Whole` is p if that is 1 or 2, which need no logarithm. Bins go in twos, because one power
  // is too long a chain to keep the processor busy; every column has a spare bin for that.
  template <Range R, int Whole>
  static SAFEFFT_INLINE void raise(Group<T> group, Reals<T>* powers, double p) {
    auto power = [=](Complex<T> z) SAFEFFT_LAMBDA {
      if constexpr (Whole == 2) return dot(z, z);
      else if constexpr (Whole == 1) return Split<T>(R, z).magnitude;
      else return narrow(pow(R, Split<T>(R, z).square, Power<T>(p / 2)));
    };
    for (Index bin = 0; bin < group.bins; bin += 2) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        T first = power(group.x[bin][lane]), second = power(group.x[bin + 1][lane]);
        powers[bin][lane] = first, powers[bin + 1][lane] = second;
      }
    }
  }

  template <Range R, int Whole>
  static SAFEFFT_INLINE void pull(Group<T> group, const Reals<T>* grad, double p) {
    T eps = group.floor;
    auto slope = [=](T grad, Complex<T> z) SAFEFFT_LAMBDA {
      if constexpr (Whole == 2) z = (z + z) * grad;
      else if constexpr (Whole == 1) formulas::abs_backward<R>(grad, z, {eps}, z);
      else formulas::abs_pow_backward<R>(grad, z, {eps}, {p}, z);
      return z;
    };
    for (Index bin = 0; bin < group.bins; bin += 2) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        Complex<T> first = slope(grad[bin][lane], group.x[bin][lane]);
        Complex<T> second = slope(grad[bin + 1][lane], group.x[bin + 1][lane]);
        group.x[bin].set(lane, first), group.x[bin + 1].set(lane, second);
      }
    }
  }
};

// The options are w_log, w_lin and p. A frame is given its weight, and what its sizes have been
// divided by. Three short loops overlap better than one long one.
template <class T>
struct Magnitudes {
  static constexpr Index context = 0;
  const Sweep<T>& job;
  Filters<T> filters;
  std::vector<Column<T>> bins, bands;

  explicit Magnitudes(const Sweep<T>& job)
      : job(job),
        filters(job),
        bins(3, Column<T>(job.size / 2 + 1)),
        bands(3, Column<T>(job.bands)) {}

  static SAFEFFT_INLINE void run(Magnitudes& self, Group<T> group) {
    Reals<T>*x = self.bins[0].data(), *y = self.bins[1].data(), *anchor = self.bins[2].data();
    Reals<T> weight = group.given[0], peak{}, distance{}, gap{}, energy{};
    for (Index bin = 0; bin < group.bins; ++bin) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        Complex<T> reach;
        formulas::floored_sizes_forward<kAny>(group.x[bin][lane], group.y[bin][lane], group.floor,
                                              x[bin][lane], y[bin][lane], anchor[bin][lane], reach);
        group.x[bin].set(lane, reach);
        peak[lane] = max(peak[lane], y[bin][lane]);
      }
    }
    if (self.job.bands) {
      for (int i = 0; i < 3; ++i) self.filters.gather(self.bins[i].data(), self.bands[i].data());
      x = self.bands[0].data(), y = self.bands[1].data(), anchor = self.bands[2].data();
    }

    T w_log = self.job.options[0];
    Number p{self.job.options[2]};
    Reals<T> w_lin, unit = group.given[1];
    SAFEFFT_EACH_LANE(lane)
      w_lin[lane] = T(self.job.options[1]) * unit[lane] * (p.value == 2 ? unit[lane] : 1);
    for (Index i = 0, count = self.job.bands ? self.job.bands : group.bins; i < count; ++i) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        T terms[3];
        formulas::size_terms_forward<kAny>(x[i][lane], y[i][lane], anchor[i][lane], weight[lane],
                                           w_log, w_lin[lane], p, terms[0], terms[1], terms[2],
                                           x[i][lane], y[i][lane]);
        distance[lane] += terms[0], gap[lane] += terms[1], energy[lane] += terms[2];
      }
    }
    SAFEFFT_EACH_LANE(lane) weight[lane] = peak[lane] > group.floor ? weight[lane] : 0;
    Reals<T> terms[] = {distance, gap, energy, weight};
    std::copy_n(terms, self.job.outputs, group.output);
    if (!self.job.slopes) return;

    const Reals<T>* by_distance = self.filters.spread(x, self.bins[0]);
    const Reals<T>* by_gap = self.filters.spread(y, self.bins[1]);
    for (Index bin = 0; bin < group.bins; ++bin) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        Complex<T> reach = group.x[bin][lane];
        group.x[bin].set(lane, reach * by_distance[bin][lane]);
        group.y[bin].set(lane, reach * by_gap[bin][lane]);
      }
    }
  }
};

// The options are p, w_mag and w_complex.
template <class T>
struct Compressed {
  static constexpr Index context = 0;
  const Sweep<T>& job;

  explicit Compressed(const Sweep<T>& job) : job(job) {}

  static SAFEFFT_INLINE void run(Compressed& self, Group<T> group) {
    bool quick = are_moderate<T>(group.x, group.bins) && are_moderate<T>(group.y, group.bins) &&
                 are_moderate<T>(&group.floor, 1);
    quick ? compare<kModerate>(self.job, group) : compare<kAny>(self.job, group);
  }

  template <Range R>
  static SAFEFFT_INLINE void compare(const Sweep<T>& job, Group<T> group) {
    Number p{job.options[0]};
    T w_mag = job.options[1], w_complex = job.options[2];
    Reals<T> weight = group.given[0], sum{};
    for (Index bin = 0; bin < group.bins; ++bin) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        T error;
        Complex<T> slope;
        formulas::compressed_terms_forward<R>(group.x[bin][lane], group.y[bin][lane],
                                              weight[lane] * w_mag, weight[lane] * w_complex,
                                              group.floor, p, error, slope);
        sum[lane] += error;
        group.x[bin].set(lane, slope);
      }
    }
    group.output[0] = sum;
  }
};

// The options are w_phase, w_group_delay and w_frequency. Lane 0 holds the frame before.
template <class T>
struct Phases {
  static constexpr Index context = 1, lanes = kLanes<T>;
  const Sweep<T>& job;
  // Bin by bin, with a spare bin at each end: one place back is the frame before.
  std::vector<T> gaps, slopes, by_bin, by_frame;

  explicit Phases(const Sweep<T>& job)
      : job(job), gaps((job.size / 2 + 3) * lanes), slopes(gaps), by_bin(gaps), by_frame(gaps) {}

  static SAFEFFT_INLINE void run(Phases& self, Group<T> group) {
    T *gap = &self.gaps[lanes], *slope = &self.slopes[lanes];
    T *by_bin = &self.by_bin[lanes], *by_frame = &self.by_frame[lanes];
    Reals<T> w_phase{}, w_delay{}, w_frequency{}, sum{};
    for (int lane = 1; lane < lanes; ++lane) {
      T weight = group.given[0][lane];
      w_phase[lane] = weight * T(self.job.options[0]);
      w_delay[lane] = weight * T(self.job.options[1]);
      w_frequency[lane] = group.first + lane > 0 ? weight * T(self.job.options[2]) : 0;
    }
    for (Index bin = 0; bin < group.bins; ++bin) {
      SAFEFFT_EACH_LANE(lane)  // hot
        formulas::phase_gap_forward<kAny>(group.x[bin][lane], group.y[bin][lane],
                                          gap[bin * lanes + lane]);
    }
    for (Index bin = 0; bin < group.bins; ++bin) {
      T has_below = bin > 0;
      SAFEFFT_EACH_LANE(lane) {  // hot
        Index i = bin * lanes + lane;
        T phase, delay, frequency;
        formulas::arc_terms_forward<kAny>(gap[i], T(0), w_phase[lane], phase, slope[i]);
        formulas::arc_terms_forward<kAny>(gap[i], gap[i - lanes], w_delay[lane] * has_below, delay,
                                          by_bin[i]);
        formulas::arc_terms_forward<kAny>(gap[i], gap[i - 1], w_frequency[lane], frequency,
                                          by_frame[i]);
        sum[lane] += phase + delay + frequency;
      }
    }
    group.output[0] = sum;
    if (!self.job.slopes) return;
    bool quick = are_moderate<T>(group.x, group.bins) && are_moderate<T>(&group.floor, 1);
    quick ? pull<kModerate>(self, group) : pull<kAny>(self, group);
  }

  template <Range R>
  static SAFEFFT_INLINE void pull(Phases& self, Group<T> group) {
    const T *slope = &self.slopes[lanes], *by_bin = &self.by_bin[lanes];
    const T* by_frame = &self.by_frame[lanes];
    for (Index bin = 0; bin < group.bins; ++bin) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        Index i = bin * lanes + lane;
        T total = slope[i] + (by_bin[i] - by_bin[i + lanes]) + (by_frame[i] - by_frame[i + 1]);
        Complex<T> by_x;
        formulas::phase_slope_forward<R>(total, group.x[bin][lane], group.floor, by_x);
        group.x[bin].set(lane, by_x);
      }
    }
  }
};

}  // namespace safefft::cpu
