// A frame as the tasks of formulas/tasks.h see it on a CPU.
#pragma once

#include <algorithm>
#include <vector>

#include "staging.h"
#include "sweep.h"
#include "vectors.h"

namespace safefft::cpu {

// A filter bank, less the zeros at the ends of each band.
template <class T>
struct Filters {
  struct Band {
    Index low, high;
    T width;  // how many bins it covers
  };
  std::vector<Band> bands;
  std::vector<T> weights;

  Filters(const T* matrix, Index bins, Index count) : bands(count, {bins, 0, 0}) {
    for (Index bin = 0; bin < bins; ++bin) {
      for (Index i = 0; i < count; ++i)
        if (matrix[bin * count + i] != 0)
          bands[i] = {min(bands[i].low, bin), bin + 1, bands[i].width + 1};
    }
    for (Index i = 0; i < count; ++i)
      for (Index bin = bands[i].low; bin < bands[i].high; ++bin)
        weights.push_back(matrix[bin * count + i]);
  }
};

// The N lanes of a vector hold neighbouring frames; or if it `IsOne` frame, neighbouring bins. That
// has no bands, and cannot look around.
template <class T, int N, bool IsOne, class Job>
struct Frames {
  using Number = Reals<T, N>;
  using Column = Number*;

  const Job& job;
  const Filters<T>& filters;
  Index height, row;   // the first is in bins
  Index first, count;  // the first frame, and the end of the lanes that have one
  Clip<T> clip;
  Column x, y;  // a vector of real parts, and `gap()` on, of imaginary parts
  Column room;  // for kColumns, of which the last holds the gaps
  Number *terms, *totals;

  // Every column has a spare vector.
  static constexpr Index kColumns = 7, kStep = IsOne ? 1 : 2;
  static SAFEFFT_INLINE Index vectors(Index height) { return IsOne ? height / N + 1 : height; }
  static Index pitch(Index height, Index bands) { return max(vectors(height), bands) + 3; }
  SAFEFFT_INLINE Index gap() const { return IsOne ? vectors(height) + 1 : 1; }

  struct At {
    const Frames& frame;
    Index i;
    int lane;

    SAFEFFT_INLINE Complex<T> x() const { return of(frame.x); }
    SAFEFFT_INLINE Complex<T> y() const { return of(frame.y); }
    SAFEFFT_INLINE void set_x(Complex<T> z) const { set(frame.x, z); }
    SAFEFFT_INLINE void set_y(Complex<T> z) const { set(frame.y, z); }
    SAFEFFT_INLINE T& operator[](Number& number) const { return number[lane]; }
    SAFEFFT_INLINE T& operator[](Column column) const { return column[i][lane]; }
    SAFEFFT_INLINE T width() const { return frame.filters.bands[i].width; }

    SAFEFFT_INLINE Complex<T> of(Column z) const {
      return {z[i * kStep][lane], z[i * kStep + frame.gap()][lane]};
    }
    SAFEFFT_INLINE void set(Column z, Complex<T> value) const {
      z[i * kStep][lane] = value.re, z[i * kStep + frame.gap()][lane] = value.im;
    }

    // Lane 0 is there as the frame before lane 1. The lanes before it gave it its other slopes.
    SAFEFFT_INLINE tasks::Gaps<T> gaps() const {
      const T* gap = frame.gaps()[i].lanes + lane;
      T own = gap[0], before = gap[-1], after = gap[1];
      int lowest = frame.first < 0, highest = frame.count - 1;
      return {own,
              gap[-N],
              gap[N],
              lane > lowest ? before : own,
              ((lane >= lowest) & (lane < highest)) ? after : own,
              lane > 0 ? T(1) : T(0)};
    }
  };

  template <class Visit>
  SAFEFFT_INLINE void each_bin(Visit visit) const {
    each(vectors(height) - IsOne, visit);
    if constexpr (IsOne) visit(At{*this, height / N, 0});  // Nyquist
  }
  template <class Visit>
  SAFEFFT_INLINE void each_band(Visit visit) const {
    each(job.bands, visit);
  }

  template <class Function>
  SAFEFFT_INLINE void replace_x(Column values, Function function) const {
    in_twos([&](At at) SAFEFFT_LAMBDA { return function(at.x(), at[values]); },
            [&](At at, Complex<T> z) SAFEFFT_LAMBDA { at.set_x(z); });
  }

  SAFEFFT_INLINE Column bins(int i) const { return room + i * pitch(height, job.bands); }
  SAFEFFT_INLINE Column bands(int i) const { return bins(3 + i); }
  SAFEFFT_INLINE bool has_bands() const { return !IsOne && job.bands; }
  SAFEFFT_INLINE bool has_slopes() const { return job.slopes; }

  // Whether the formulas may skip scaling.
  SAFEFFT_INLINE bool are_moderate(Column column) const {
    return are_moderate(column->lanes, vectors(height) * N);
  }
  SAFEFFT_INLINE bool are_spectra_moderate() const {
    const Index count = 2 * (vectors(height) + IsOne) * N;
    return are_moderate(&clip.floor, 1) && are_moderate(x->lanes, count) &&
           (!job.y || are_moderate(y->lanes, count));
  }

  SAFEFFT_INLINE Number total(const Number& number) const {
    return across(number, [](T a, T b) SAFEFFT_LAMBDA { return a + b; });
  }
  SAFEFFT_INLINE Number highest(const Number& number) const {
    return across(number, [](T a, T b) SAFEFFT_LAMBDA { return max(a, b); });
  }
  SAFEFFT_INLINE Number larger(const Number& a, const Number& b) const {
    Number found;
    SAFEFFT_EACH_LANE(lane) found[lane] = max(a[lane], b[lane]);
    return found;
  }
  SAFEFFT_INLINE bool is_any_over(const Number& number, T limit) const {
    bool is_over = false;
    for (int lane = 0; lane < count; ++lane) is_over |= number[lane] > limit;
    return is_over;
  }
  SAFEFFT_INLINE bool is_own_within(const Number& number, T least) const {
    return std::all_of(number.lanes, number.lanes + count,
                       [=](T x) { return x >= least && x < infinity<T>(); });
  }

  SAFEFFT_INLINE void gather(Column from, Column to) const {
    const T* weight = filters.weights.data();
    for (const auto& band : filters.bands) {
      Number sum{};
      for (Index bin = band.low; bin < band.high; ++bin, ++weight) {
        SAFEFFT_EACH_LANE(lane)  // hot
          sum[lane] = fma(*weight, from[bin][lane], sum[lane]);
      }
      *to++ = sum;
    }
  }

  SAFEFFT_INLINE void gather(Column a, Column b, Column to_a, Column to_b) const {
    gather(a, to_a), gather(b, to_b);
  }

  SAFEFFT_INLINE void spread(Column from, Column to) const {
    std::fill_n(to, height, Number{});
    const T* weight = filters.weights.data();
    for (const auto& band : filters.bands) {
      const Number value = *from++;
      for (Index bin = band.low; bin < band.high; ++bin, ++weight) {
        SAFEFFT_EACH_LANE(lane)  // hot
          to[bin][lane] = fma(*weight, value[lane], to[bin][lane]);
      }
    }
  }

  SAFEFFT_INLINE void write_spectrum(T edge) const {
    weigh_edges(edge);
    T* out = reinterpret_cast<T*>(job.analysed + (row * job.frames + first) * height);
    if constexpr (IsOne) {
      each_bin(SAFEFFT_AT {
        T* bin = out + 2 * N * at.i;
        bin[2 * at.lane] = at.x().re, bin[2 * at.lane + 1] = at.x().im;
      });
    } else {
      exchange_lines<T, N, true>(out, 2 * height, count, 2 * height, x->lanes, N);
    }
  }

  SAFEFFT_INLINE void read_spectrum(T edge) const {
    read(job.spectrum.data + row * job.spectrum.strides[0], job.spectrum.strides[1],
         job.spectrum.strides[2], x);
    weigh_edges(edge);
  }

  template <class Function>
  SAFEFFT_INLINE void write_output(Function function) const {
    Column values = bins(0);
    in_twos(
        SAFEFFT_AT { return function(at.x()); },
        [&](At at, T value) SAFEFFT_LAMBDA { at[values] = value; });
    if (has_bands()) gather(values, bands(0));
    write_bands(has_bands() ? bands(0) : values);
  }

  SAFEFFT_INLINE Column read_grad() const {
    read_bands(has_bands() ? bands(0) : bins(0));
    if (has_bands()) spread(bands(0), bins(0));
    return bins(0);
  }

  // The frames' `output`, and its `grad`. With no filters, each bin is a band.
  SAFEFFT_INLINE void write_bands(Column from) const {
    const Index length = has_bands() ? job.bands : height;
    T* out = job.output + (row * job.frames + first) * length;
    if constexpr (IsOne) std::copy_n(from->lanes, length, out);
    else exchange_lines<T, N, true>(out, length, count, length, from->lanes, N);
  }

  SAFEFFT_INLINE void read_bands(Column to) const {
    const Index length = has_bands() ? job.bands : height;
    const Index up = job.grad.strides[1], along = job.grad.strides[2];
    T* in = const_cast<T*>(&job.grad(row, 0, first));
    if (IsOne) return void(std::copy_n(in, length, to->lanes));
    if (up == 1) return exchange_lines<T, N, false>(in, along, count, length, to->lanes, N);
    for (Index i = 0; i < length; ++i, in += up) {
      Soon(in, 2 * N, 1).fetch<false>();
      if (along == 1 && count == N) std::memcpy(&to[i], in, sizeof(Number));
      else
        for (int lane = 0; lane < N; ++lane) to[i][lane] = lane < count ? in[lane * along] : 0;
    }
  }

  // What follows is for the sweep.

  // These frames of a row of spectra, with zeros in lanes that have none. One frame's bins must lie
  // side by side.
  SAFEFFT_INLINE void read(const Complex<T>* spectra, Index frame_step, Index bin_step,
                           Column to) const {
    T* in = const_cast<T*>(reinterpret_cast<const T*>(spectra));
    const Index stride = 2 * frame_step, gap = 2 * bin_step, start = first * stride;
    if (IsOne || (stride == 2 && count == N && first >= 0)) {
      each_bin(SAFEFFT_AT {
        const T* line = in + start + at.i * (IsOne ? 2 * N : gap);
        at.set(to, {line[2 * at.lane], line[2 * at.lane + 1]});
      });
    } else if (gap == 2 && first >= 0) {
      exchange_lines<T, N, false>(in + start, stride, count, 2 * height, to->lanes, N);
    } else {
      std::fill_n(to, 2 * height, Number{});
      for (Index bin = 0; bin < height; ++bin) {
        for (int lane = first < 0; lane < count; ++lane) {
          const T* z = in + start + bin * gap + lane * stride;
          At{*this, bin, lane}.set(to, {z[0], z[1]});
        }
      }
    }
  }

  // Adds the task's terms to the totals, and leaves its slopes. By value, so that the compiler
  // knows that no store changes them.
  template <class Task>
  static SAFEFFT_INLINE void run(Task task, Frames frame) {
    if constexpr (Task::looks_around) {
      Column gaps = frame.gaps();
      frame.each_bin(SAFEFFT_AT { at[gaps] = Task::gap(at.x(), at.y()); });
      gaps[-1] = gaps[0], gaps[frame.height] = gaps[frame.height - 1];
    }
    Number terms[kTerms] = {};
    frame.terms = terms;
    task.apply(frame);
    const int end = IsOne ? N : frame.count;
    for (int k = 0; Task::is_loss && k < kTerms; ++k) {
      const T weight = k == kDistance ? frame.job.weight : 1;
      SAFEFFT_EACH_LANE(lane) {
        T term = terms[k][lane] * weight;
        frame.totals[k][lane] += ((lane >= Task::looks_around) & (lane < end)) ? term : 0;
      }
    }
    for (Index slope = 0; end < N && slope < frame.job.slopes; ++slope) {
      Column z = slope ? frame.y : frame.x;
      frame.each(2 * frame.height, SAFEFFT_AT { at[z] = at.lane < end ? T(at[z]) : T(0); });
    }
  }

 private:
  template <class Visit>
  SAFEFFT_INLINE void each(Index end, Visit visit) const {
    for (Index i = 0; i < end; ++i) {
      SAFEFFT_EACH_LANE(lane) visit(At{*this, i, lane});  // hot
    }
  }

  // put(at, find(at)) for two vectors at a time, spare lanes too: one power is too long a chain to
  // keep the processor busy.
  template <class Find, class Put>
  SAFEFFT_INLINE void in_twos(Find find, Put put) const {
    for (Index i = 0; i < vectors(height); i += 2) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        const At low{*this, i, lane}, high{*this, i + 1, lane};
        auto a = find(low), b = find(high);
        put(low, a), put(high, b);
      }
    }
  }

  // A frame's number from its parts.
  template <class Combine>
  static SAFEFFT_INLINE Number across(const Number& parts, Combine combine) {
    Number found = parts;
    if constexpr (IsOne) {
      for (int half = N / 2; half > 0; half /= 2)
        for (int i = 0; i < half; ++i) found[i] = combine(found[i], found[i + half]);
      std::fill_n(found.lanes, N, T(found[0]));
    }
    return found;
  }

  SAFEFFT_INLINE Column gaps() const { return bins(kColumns - 1) + 1; }

  static SAFEFFT_INLINE bool are_moderate(const T* values, Index count) {
    Sizes<T> sizes;
    for (Index i = 0; i < count; ++i) sizes.expect_moderate(values[i]);
    return sizes.are_within();
  }

  SAFEFFT_INLINE void weigh_edges(T edge) const {
    for (Index i : {Index(0), vectors(height) - 1}) {
      SAFEFFT_EACH_LANE(lane) {
        const At at{*this, i, lane};
        at.set_x(select(IsOne && lane > 0, at.x(), weighed(at.x(), 0, job.size, T(1), edge)));
      }
    }
  }
};

}  // namespace safefft::cpu
