// What a sweep does with each vector of spectra. The maths at each bin is in csrc/formulas.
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
  Index bins, row;
  Index first, count;  // the frame in lane 0, and how many lanes have one
  T floor;
  Complexes<T>*x, *y;
  const Reals<T>*weight, *grad;  // 0 in a lane that has no frame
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

template <class T>
SAFEFFT_INLINE void weigh_edges(Group<T> group, T edge) {
  for (Index bin : {Index(0), group.bins - 1}) {
    for (Index lane = 0; lane < kLanes<T>; ++lane)
      group.x[bin].set(lane, weighed(group.x[bin][lane], bin, 2 * group.bins - 2, T(1), edge));
  }
}

// Writes the spectra.
template <class T>
struct Analysis {
  static constexpr Index context = 0, step = kLanes<T> / 2;  // the bins in a square of numbers
  const AnalysisSweep<T>& job;

  explicit Analysis(const AnalysisSweep<T>& job) : job(job) {}

  static SAFEFFT_INLINE void run(Analysis& self, Group<T> group) {
    weigh_edges(group, T(self.job.edge));
    Index frame = group.row * self.job.frames + group.first, stride = 2 * group.bins, bin = 0;
    T* out = reinterpret_cast<T*>(self.job.analysed + frame * group.bins);
    for (; group.count == kLanes<T> && bin + step <= group.bins; bin += step)
      transpose(reinterpret_cast<T*>(group.x + bin), kLanes<T>, out + 2 * bin, stride);
    for (Index lane = 0; lane < group.count; ++lane) {
      for (Index k = bin; k < group.bins; ++k) {
        out[lane * stride + 2 * k] = group.x[k].re[lane];
        out[lane * stride + 2 * k + 1] = group.x[k].im[lane];
      }
    }
  }
};

// Reads the spectra as its slopes.
template <class T>
struct Synthesis {
  static constexpr Index context = 0, step = Analysis<T>::step;
  const SynthesisSweep<T>& job;

  explicit Synthesis(const SynthesisSweep<T>& job) : job(job) {}

  static SAFEFFT_INLINE void run(Synthesis& self, Group<T> group) {
    const auto& spectrum = self.job.spectrum;
    const T* in = reinterpret_cast<const T*>(&spectrum(group.row, group.first, 0));
    Index stride = 2 * spectrum.strides[1], gap = 2 * spectrum.strides[2], bin = 0;
    bool is_full = group.count == kLanes<T>;
    for (; is_full && gap == 2 && bin + step <= group.bins; bin += step)
      transpose(in + 2 * bin, stride, reinterpret_cast<T*>(group.x + bin), kLanes<T>);
    for (; is_full && stride == 2 && bin < group.bins; ++bin) {
      SAFEFFT_EACH_LANE(lane)  // hot
        group.x[bin].set(lane, {in[bin * gap + 2 * lane], in[bin * gap + 2 * lane + 1]});
    }
    for (; bin < group.bins; ++bin) {
      group.x[bin] = {};
      for (int lane = 0; lane < group.count; ++lane)
        group.x[bin].set(lane, {in[bin * gap + lane * stride], in[bin * gap + lane * stride + 1]});
    }
    weigh_edges(group, T(self.job.edge));
  }
};

// filters·|x|^p; or, given that one's gradient, the slope by x.
template <class T>
struct Spectrogram {
  static constexpr Index context = 0;
  const SpectrogramSweep<T>& job;
  Filters<T> filters;
  Column<T> powers;

  explicit Spectrogram(const SpectrogramSweep<T>& job)
      : job(job), filters(job), powers(job.bins() + 1) {}

  static SAFEFFT_INLINE void run(Spectrogram& self, Group<T> group) {
    double p = self.job.p;
    group.floor = T(self.job.eps);
    auto is_quick = [&]() SAFEFFT_LAMBDA {
      return are_moderate<T>(group.x, group.bins) && group.floor <= Format<T>::most_moderate;
    };
    if (self.job.gradient) {
      const Reals<T>* grad = self.filters.spread(group.grad, self.powers);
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
      else return rounded(pow(R, Split<T>(R, z).square, Power<T>(p / 2)));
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

}  // namespace safefft::cpu
