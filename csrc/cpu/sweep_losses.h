// The sweep's tasks for the losses: fused twins of safefft/_spectral/losses/formulas.py.
#pragma once

#include "sweep_tasks.h"

namespace safefft::cpu {

// The sizes of x, y and the anchor, before and after the filters. Several short loops over these
// overlap better than one long one.
template <class T>
struct Banded {
  static constexpr Index context = 0;
  struct Columns {
    Column<T> x, y, anchor;
    explicit Columns(Index count) : x(count), y(count), anchor(count) {}
  };
  Filters<T> filters;
  Columns bins, bands;

  explicit Banded(const Sweep<T>& job) : filters(job), bins(job.bins()), bands(job.bands) {}
};

template <class T>
struct Magnitudes : Banded<T> {
  const MagnitudesSweep<T>& job;

  explicit Magnitudes(const MagnitudesSweep<T>& job) : Banded<T>(job), job(job) {}

  static SAFEFFT_INLINE void run(Magnitudes& self, Group<T> group) {
    Reals<T>*x = self.bins.x.data(), *y = self.bins.y.data(), *anchor = self.bins.anchor.data();
    Reals<T> weight = *group.weight, votes{}, peak{}, distance{}, gap{}, energy{};
    for (Index bin = 0; bin < group.bins; ++bin) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        T abs_x = floored(group.x[bin][lane], group.floor);
        T abs_y = floored(group.y[bin][lane], group.floor);
        x[bin][lane] = abs_x, y[bin][lane] = abs_y;
        votes[lane] += stuck_vote(abs_x, abs_y, group.floor);
        peak[lane] = max(peak[lane], abs_y);
      }
    }
    if (self.job.untapered != 0) votes = {};
    for (Index bin = 0; bin < group.bins; ++bin) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        Complex<T> direction;
        formulas::floored_direction<kAny>(group.x[bin][lane], group.y[bin][lane], x[bin][lane],
                                          y[bin][lane], group.floor, votes[lane] > 0,
                                          anchor[bin][lane], direction);
        group.x[bin].set(lane, direction);
      }
    }
    if (self.job.bands) {
      self.filters.gather(x, self.bands.x.data()), self.filters.gather(y, self.bands.y.data());
      self.filters.gather(anchor, self.bands.anchor.data());
      x = self.bands.x.data(), y = self.bands.y.data(), anchor = self.bands.anchor.data();
    }

    const auto& job = self.job;
    T unit = job.units.data ? job.units(group.row) : 1;
    T share = job.batch_units.data ? unit / job.batch_units(group.row) : 1;
    T w_log = job.w_log, w_lin = T(job.w_lin) * unit * (job.p == 2 ? unit : 1);
    Number p{job.p};
    for (Index i = 0, count = self.job.bands ? self.job.bands : group.bins; i < count; ++i) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        T terms[3];
        formulas::magnitude_terms<kAny>(x[i][lane], y[i][lane], anchor[i][lane], weight[lane],
                                        share, w_log, w_lin, p, terms[0], terms[1],
                                        terms[2], x[i][lane], y[i][lane]);
        distance[lane] += terms[0], gap[lane] += terms[1], energy[lane] += terms[2];
      }
    }
    SAFEFFT_EACH_LANE(lane) weight[lane] = peak[lane] > group.floor ? weight[lane] : 0;
    Reals<T> terms[] = {distance, gap, energy, weight};
    std::copy_n(terms, self.job.outputs, group.output);
    if (!self.job.gradient) return;

    const Reals<T>* by_distance = self.filters.spread(x, self.bins.x);
    const Reals<T>* by_gap = self.filters.spread(y, self.bins.y);
    for (Index bin = 0; bin < group.bins; ++bin) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        Complex<T> direction = group.x[bin][lane];
        group.x[bin].set(lane, direction * by_distance[bin][lane]);
        group.y[bin].set(lane, direction * by_gap[bin][lane]);
      }
    }
  }
};

template <class T>
struct Differences {
  static constexpr Index context = 0;
  const DifferencesSweep<T>& job;

  explicit Differences(const DifferencesSweep<T>& job) : job(job) {}

  static SAFEFFT_INLINE void run(Differences& self, Group<T> group) {
    for (Index bin = 0; bin < group.bins; ++bin) {
      SAFEFFT_EACH_LANE(lane)  // hot
        group.x[bin].set(lane, group.x[bin][lane] - group.y[bin][lane]);
    }
    const auto& job = self.job;
    T factor = T(job.w_complex) * (job.units.data ? job.units(group.row) : 1);
    bool quick = are_moderate<T>(group.x, group.bins);
    quick ? measure<kModerate>(factor, group) : measure<kAny>(factor, group);
  }

  template <Range R>
  static SAFEFFT_INLINE void measure(T factor, Group<T> group) {
    Reals<T> weight = *group.weight, sum{};
    for (Index bin = 0; bin < group.bins; ++bin) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        Split<T> gap(R, group.x[bin][lane]);
        sum[lane] += gap.magnitude * (weight[lane] * factor);
        group.x[bin].set(lane, gap.direction * (weight[lane] * factor));
      }
    }
    group.output[0] = sum;
  }
};

template <class T>
struct Mels : Banded<T> {
  const MelsSweep<T>& job;
  std::vector<T> widths;  // how many bins each band covers

  explicit Mels(const MelsSweep<T>& job) : Banded<T>(job), job(job), widths(job.bands) {
    for (Index bin = 0; bin <= job.size / 2; ++bin) {
      for (Index i = 0; i < job.bands; ++i) widths[i] += T(job.filters[bin * job.bands + i] != 0);
    }
  }

  static SAFEFFT_INLINE void run(Mels& self, Group<T> group) {
    bool quick = are_moderate<T>(group.x, group.bins) && are_moderate<T>(group.y, group.bins);
    quick ? measure<kModerate>(self, group) : measure<kAny>(self, group);
    Reals<T>*x = self.bands.x.data(), *y = self.bands.y.data();
    self.filters.gather(self.bins.x.data(), x), self.filters.gather(self.bins.y.data(), y);

    Reals<T> weight = *group.weight, votes{}, by_width{}, sum{};
    for (Index i = 0; self.job.untapered == 0 && i < self.job.bands; ++i) {
      T width = self.widths[i];
      SAFEFFT_EACH_LANE(lane) {  // hot
        T vote = stuck_vote(x[i][lane], y[i][lane], group.floor);
        votes[lane] += vote, by_width[lane] += vote * width;
      }
    }
    SAFEFFT_EACH_LANE(lane) votes[lane] = max(votes[lane], by_width[lane]);
    bool is_any_stuck = *std::max_element(votes.lanes, votes.lanes + kLanes<T>) > 0;
    const Reals<T>* anchor = is_any_stuck ? anchors(self, group, votes) : x;

    T w_log = self.job.w_log, w_lin = self.job.w_lin;
    for (Index i = 0; i < self.job.bands; ++i) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        T distance;
        formulas::band_terms<kAny>(x[i][lane], y[i][lane], anchor[i][lane], group.floor,
                                   votes[lane] > 0, weight[lane] * w_log, weight[lane] * w_lin,
                                   distance, x[i][lane]);
        sum[lane] += distance;
      }
    }
    group.output[0] = sum;
    if (!self.job.gradient) return;

    const Reals<T>* slope = self.filters.spread(x, self.bins.x);
    for (Index bin = 0; bin < group.bins; ++bin) {
      Reals<T> factor = slope[bin];
      SAFEFFT_EACH_LANE(lane) group.x[bin].set(lane, group.x[bin][lane] * factor[lane]);  // hot
    }
  }

  // Takes the magnitudes out of the spectra, and leaves their directions.
  template <Range R>
  static SAFEFFT_INLINE void measure(Mels& self, Group<T> group) {
    Reals<T>*x = self.bins.x.data(), *y = self.bins.y.data();
    for (Index bin = 0; bin < group.bins; ++bin) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        Split<T> a(R, group.x[bin][lane]), b(R, group.y[bin][lane]);
        x[bin][lane] = a.magnitude, y[bin][lane] = b.magnitude;
        group.x[bin].set(lane, a.direction), group.y[bin].set(lane, b.direction);
      }
    }
  }

  // Gives the anchors' bands, and puts their directions in place of x's.
  static SAFEFFT_INLINE const Reals<T>* anchors(Mels& self, Group<T> group, const Reals<T>& votes) {
    Reals<T>*x = self.bins.x.data(), *y = self.bins.y.data(), *anchor = self.bins.anchor.data();
    for (Index bin = 0; bin < group.bins; ++bin) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        Complex<T> direction;
        formulas::anchor_of<kAny>(group.x[bin][lane], group.y[bin][lane], x[bin][lane],
                                  y[bin][lane], votes[lane] > 0, anchor[bin][lane], direction);
        group.x[bin].set(lane, direction);
      }
    }
    return self.filters.gather(anchor, self.bands.anchor.data());
  }
};

template <class T>
struct Compressed {
  static constexpr Index context = 0;
  const CompressedSweep<T>& job;

  explicit Compressed(const CompressedSweep<T>& job) : job(job) {}

  static SAFEFFT_INLINE void run(Compressed& self, Group<T> group) {
    bool quick = are_moderate<T>(group.x, group.bins) && are_moderate<T>(group.y, group.bins) &&
                 are_moderate<T>(&group.floor, 1);
    quick ? compare<kModerate>(self.job, group) : compare<kAny>(self.job, group);
  }

  template <Range R>
  static SAFEFFT_INLINE void compare(const CompressedSweep<T>& job, Group<T> group) {
    Number p{job.p};
    T w_mag = job.w_mag, w_complex = job.w_complex;
    Reals<T> weight = *group.weight, sum{};
    for (Index bin = 0; bin < group.bins; ++bin) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        T error;
        Complex<T> slope;
        formulas::compressed_terms<R>(group.x[bin][lane], group.y[bin][lane],
                                      weight[lane] * w_mag, weight[lane] * w_complex,
                                      group.floor, p, error, slope);
        sum[lane] += error;
        group.x[bin].set(lane, slope);
      }
    }
    group.output[0] = sum;
  }
};

// Lane 0 holds the frame before.
template <class T>
struct Phases {
  static constexpr Index context = 1, lanes = kLanes<T>;
  const PhasesSweep<T>& job;
  // Bin by bin, with a spare bin at each end: one place back is the frame before.
  std::vector<T> gaps, slopes, by_bin, by_frame;

  explicit Phases(const PhasesSweep<T>& job)
      : job(job), gaps((job.size / 2 + 3) * lanes), slopes(gaps), by_bin(gaps), by_frame(gaps) {}

  static SAFEFFT_INLINE void run(Phases& self, Group<T> group) {
    T *gap = &self.gaps[lanes], *slope = &self.slopes[lanes];
    T *by_bin = &self.by_bin[lanes], *by_frame = &self.by_frame[lanes];
    Reals<T> w_phase{}, w_delay{}, w_frequency{}, sum{};
    for (int lane = 1; lane < lanes; ++lane) {
      T weight = (*group.weight)[lane];
      w_phase[lane] = weight * T(self.job.w_phase);
      w_delay[lane] = weight * T(self.job.w_group_delay);
      w_frequency[lane] = group.first + lane > 0 ? weight * T(self.job.w_frequency) : 0;
    }
    for (Index bin = 0; bin < group.bins; ++bin) {
      SAFEFFT_EACH_LANE(lane)  // hot
        formulas::phase_gap<kAny>(group.x[bin][lane], group.y[bin][lane],
                                  gap[bin * lanes + lane]);
    }
    for (Index bin = 0; bin < group.bins; ++bin) {
      T has_below = bin > 0;
      SAFEFFT_EACH_LANE(lane) {  // hot
        Index i = bin * lanes + lane;
        T phase, delay, frequency;
        formulas::arc_terms<kAny>(gap[i], T(0), w_phase[lane], phase, slope[i]);
        formulas::arc_terms<kAny>(gap[i], gap[i - lanes], w_delay[lane] * has_below, delay,
                                  by_bin[i]);
        formulas::arc_terms<kAny>(gap[i], gap[i - 1], w_frequency[lane], frequency,
                                  by_frame[i]);
        sum[lane] += phase + delay + frequency;
      }
    }
    group.output[0] = sum;
    if (!self.job.gradient) return;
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
        formulas::angle_backward<R>(total, group.x[bin][lane], {group.floor}, by_x);
        group.x[bin].set(lane, by_x);
      }
    }
  }
};

}  // namespace safefft::cpu
