// The GPU's twins of the tasks in csrc/cpu/sweep_losses.h.
#pragma once

#include "sweep_tasks.cuh"

namespace safefft::cuda {

// Each thread sums its terms over the block's own frames, and the block adds those up at the end.
template <unsigned Size, int Terms = 1>
struct Loss : Task<Size> {
  static constexpr int signals = 2;
  float floor, unit, sums[Terms] = {};

  SAFEFFT_INLINE explicit Loss(const Group<Size>& g)
      : floor(g.job.floors(g.row)), unit(g.job.units.data ? g.job.units(g.row) : 1) {}

  SAFEFFT_INLINE void add(const Group<Size>& g, int term, float value) {
    if (g.is_owned(g.slot())) sums[term] += value;
  }

  SAFEFFT_INLINE void finish(const Group<Size>& g, unsigned run) {
    SAFEFFT_UNROLL
    for (int term = 0; term < Terms; ++term) {
      float sum = sum_across<kThreads>(sums[term]);
      if (g.thread == 0 && term < g.job.outputs) g.job.output(g.row, term, run) = sum;
    }
  }
};

template <unsigned Size>
struct Magnitudes : Loss<Size, 4> {
  static constexpr int slopes = 2;
  using Options = MagnitudesOptions;
  using Loss<Size, 4>::floor, Loss<Size, 4>::unit;
  Number p;
  float share, w_log, w_lin;
  bool may_taper;

  struct Bin {
    float x, y, anchor;
    Complex<float> direction;
  };

  SAFEFFT_INLINE Magnitudes(const Options& options, const Group<Size>& g)
      : Loss<Size, 4>(g),
        p{options.p},
        share(g.job.batch_units.data ? unit / g.job.batch_units(g.row) : 1),
        w_log(narrow<float>(options.w_log)),
        w_lin(narrow<float>(options.w_lin) * unit * (narrow<float>(options.p) == 2 ? unit : 1)),
        may_taper(narrow<float>(options.untapered) == 0) {}

  SAFEFFT_INLINE void run(const Group<Size>& g) {
    float votes = 0, heard = 0, weight = g.weight(g.slot());
    g.share(g.bins, [&](unsigned bin) {  // by their squares, which spares two roots
      Point x = g.x()[bin], y = g.y()[bin];
      float vote = stuck_vote(dot(x, x), dot(y, y), floor * floor);
      votes += vote, heard += abs(vote);
    });
    bool tapers = (g.sum(votes) > 0) & may_taper;
    if (g.sum(heard) > 0 && g.member() == 0) this->add(g, 3, weight);

    auto measure = [&](unsigned bin) {
      Point x = g.x()[bin], y = g.y()[bin];
      Bin b{floored(x, floor), floored(y, floor)};
      formulas::floored_direction<kAny, float>(x, y, b.x, b.y, floor, tapers, b.anchor,
                                               b.direction);
      return b;
    };
    auto compare = [&](Bin b, float& by_distance, float& by_gap) {
      float terms[3];
      formulas::magnitude_terms<kAny>(b.x, b.y, b.anchor, weight, share, w_log, w_lin, p, terms[0],
                                      terms[1], terms[2], by_distance, by_gap);
      SAFEFFT_UNROLL
      for (int term = 0; term < 3; ++term) this->add(g, term, terms[term]);
    };

    unsigned bands = g.job.bands;
    float* slopes = g.spare(g.slot());  // two for each band
    g.share(bands, [&](unsigned band) {
      Bin sum{};
      g.filters().of_band.for_each(band, [&](unsigned bin, float factor) {
        Bin b = measure(bin);
        sum = {fma(factor, b.x, sum.x), fma(factor, b.y, sum.y), fma(factor, b.anchor, sum.anchor)};
      });
      compare(sum, slopes[2 * band], slopes[2 * band + 1]);
    });
    if (bands && !g.job.gradient) return;
    if (bands) __syncthreads();
    g.share(g.bins, [&](unsigned bin) {
      Bin b = measure(bin);
      float by_distance = 0, by_gap = 0;
      if (bands) {
        g.filters().of_bin.for_each(bin, [&](unsigned band, float factor) {
          by_distance = fma(factor, slopes[2 * band], by_distance);
          by_gap = fma(factor, slopes[2 * band + 1], by_gap);
        });
      } else {
        compare(b, by_distance, by_gap);
      }
      g.x()[bin] = b.direction * by_distance, g.y()[bin] = b.direction * by_gap;
    });
  }
};

template <unsigned Size>
struct Differences : Loss<Size> {
  using Options = DifferencesOptions;
  float w_complex;

  SAFEFFT_INLINE Differences(const Options& options, const Group<Size>& g)
      : Loss<Size>(g), w_complex(narrow<float>(options.w_complex) * this->unit) {}

  SAFEFFT_INLINE void run(const Group<Size>& g) {
    float factor = g.weight(g.slot()) * w_complex;
    g.share(g.bins, [&](unsigned bin) {
      Point x = g.x()[bin], y = g.y()[bin];
      Split<float> gap(kAny, x - y);
      this->add(g, 0, gap.magnitude * factor);
      g.x()[bin] = gap.direction * factor;
    });
  }
};

template <unsigned Size>
struct Mels : Loss<Size> {
  using Options = MelsOptions;
  using Loss<Size>::floor;
  float w_log, w_lin;
  bool may_taper;

  SAFEFFT_INLINE Mels(const Options& options, const Group<Size>& g)
      : Loss<Size>(g),
        w_log(narrow<float>(options.w_log)),
        w_lin(narrow<float>(options.w_lin)),
        may_taper(narrow<float>(options.untapered) == 0) {}

  SAFEFFT_INLINE void run(const Group<Size>& g) {
    // In place of x goes its direction, or where it is 0, that of y; in place of y, both sizes.
    Points directions = g.x(), sizes = g.y();
    g.share(g.bins, [&](unsigned bin) {
      Point x = g.x()[bin], y = g.y()[bin];
      Split<float> a(kAny, x);
      directions[bin] = is_zero(x) ? Split<float>(kAny, y).direction : a.direction;
      sizes[bin] = Complex<float>{a.magnitude, Split<float>(kAny, y).magnitude};
    });
    __syncthreads();

    struct Band {
      float x, y, anchor;  // the last is for a frame that tapers
    };
    Lines<const float> of_band = g.filters().of_band;
    auto gather = [&](unsigned band) {
      Band sum{};
      of_band.for_each(band, [&](unsigned bin, float factor) {
        auto [x, y] = Complex<float>(Point(sizes[bin]));
        sum = {fma(factor, x, sum.x), fma(factor, y, sum.y), fma(factor, x ? x : y, sum.anchor)};
      });
      return sum;
    };
    float votes = 0, by_width = 0, weight = g.weight(g.slot()), *slopes = g.spare(g.slot());
    g.share(may_taper ? g.job.bands : 0, [&](unsigned band) {
      Band b = gather(band);
      float vote = stuck_vote(b.x, b.y, floor);
      votes += vote, by_width += vote * of_band.at(of_band.kNonzeros, band);
    });
    bool tapers = (g.sum(votes) > 0) | (g.sum(by_width) > 0);

    g.share(g.job.bands, [&](unsigned band) {
      Band b = gather(band);
      float distance;
      formulas::band_terms<kAny>(b.x, b.y, tapers ? b.anchor : b.x, floor, tapers, weight * w_log,
                                 weight * w_lin, distance, slopes[band]);
      this->add(g, 0, distance);
    });
    if (!g.job.gradient) return;
    __syncthreads();
    g.share(g.bins, [&](unsigned bin) {
      float slope = g.filters().of_bin.dot(bin, [&](unsigned band) { return slopes[band]; });
      bool is_flat = sizes[bin].re == 0 && !tapers;
      directions[bin] = select<float>(is_flat, {0, 0}, Point(directions[bin])) * slope;
    });
  }
};

template <unsigned Size>
struct Compressed : Loss<Size> {
  using Options = CompressedOptions;
  Number p;
  float w_mag, w_complex;

  SAFEFFT_INLINE Compressed(const Options& options, const Group<Size>& g)
      : Loss<Size>(g),
        p{options.p},
        w_mag(narrow<float>(options.w_mag)),
        w_complex(narrow<float>(options.w_complex)) {}

  SAFEFFT_INLINE void run(const Group<Size>& g) {
    float weight = g.weight(g.slot());
    g.share(g.bins, [&](unsigned bin) {
      Point x = g.x()[bin], y = g.y()[bin];
      float error;
      formulas::compressed_terms<kAny, float>(x, y, weight * w_mag, weight * w_complex,
                                              this->floor, p, error, x);
      this->add(g, 0, error);
      g.x()[bin] = x;
    });
  }
};

// Slot 0 holds the frame before, which gets only the slope of its step to the next.
template <unsigned Size>
struct Phases : Loss<Size> {
  static constexpr int context = 1;
  using Options = PhasesOptions;
  float w_phase, w_group_delay, w_frequency;

  SAFEFFT_INLINE Phases(const Options& options, const Group<Size>& g)
      : Loss<Size>(g),
        w_phase(narrow<float>(options.w_phase)),
        w_group_delay(narrow<float>(options.w_group_delay)),
        w_frequency(narrow<float>(options.w_frequency)) {}

  SAFEFFT_INLINE void run(const Group<Size>& g) {
    unsigned slot = g.slot();
    float* gaps = g.spare(slot);
    g.share(g.bins, [&](unsigned bin) {
      Point x = g.x()[bin], y = g.y()[bin];
      formulas::phase_gap<kAny, float>(x, y, gaps[bin]);
    });
    __syncthreads();

    // A neighbour that is missing is stood in for by the bin itself, whose arc and slope are 0.
    bool has_next = slot + 1 < g.frames && g.exists(slot + 1);
    const float* before = g.spare(slot - (slot > 0 && g.exists(slot - 1)));
    const float* after = g.spare(slot + has_next);
    float weight = slot ? g.weight(slot) : 0, next_weight = has_next ? g.weight(slot + 1) : 0;
    g.share(g.bins, [&](unsigned bin) {
      float total = 0, slope = 0;
      auto arc = [&](float other, float weight, bool counts) {
        float length, by_gap;
        formulas::arc_terms<kAny>(gaps[bin], other, weight, length, by_gap);
        slope += by_gap;
        if (counts) total += length;
      };
      arc(0, weight * w_phase, true);
      arc(gaps[bin - (bin > 0)], weight * w_group_delay, true);
      arc(gaps[bin + (bin + 1 < g.bins)], weight * w_group_delay, false);
      arc(before[bin], weight * w_frequency, true);
      arc(after[bin], next_weight * w_frequency, false);
      this->add(g, 0, total);
      Point x = g.x()[bin];
      if (g.job.gradient) formulas::angle_backward<kAny, float>(slope, x, {this->floor}, x);
      g.x()[bin] = x;
    });
  }
};

// The gradient of a loss from the slopes that its sweeps have left, as signals.
template <class T>
struct AddSlopes {
  struct Parameters {
    Index rows, resolutions, slopes_each, samples;
    Strided<const T, 4> slopes;  // (rows, resolutions, slopes_each, samples)
    Strided<const T, 3> grad;    // (rows, resolutions, terms), of which the first have slopes
    T* out;
  };

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    for_each(place, p.rows * p.samples, [&](Index i) {
      Index sample = i, row = divide(sample, p.samples);
      T sum = 0;
      for (int k = 0; k < int(p.resolutions); ++k) {
        sum = fma(p.slopes(row, k, 0, sample), p.grad(row, k, 0), sum);
        if (p.slopes_each == 2) sum = fma(p.slopes(row, k, 1, sample), p.grad(row, k, 1), sum);
      }
      p.out[i] = sum;
    });
  }
};

}  // namespace safefft::cuda
