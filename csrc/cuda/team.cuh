// A frame as the tasks of formulas/tasks.h see it on a GPU. A team of threads holds its bins in
// their registers: each has the bins k and half − k, for its own share of the k.
#pragma once

#include "../formulas/losses.h"
#include "fft.cuh"
#include "filters.cuh"

namespace safefft::cuda {

template <class Task, class Fft, class Shape, class Job>
struct TeamsFrame {
  // A loss transforms x on one side of the team, and y on the other: twice as quick as in turn.
  static constexpr int sides = Task::is_loss ? 2 : 1, team = sides * Fft::lanes;
  static constexpr int half = Fft::half, rounds = half / 2 / team + 1;
  // While a task runs, each side's points are free, and hold two columns of numbers.
  static constexpr int column = (half + 4) / 4 * 4;
  static_assert(Shape::pitch >= Fft::room && Shape::pitch >= column && Shape::pitch % 2 == 0);

  using Number = float;
  struct Bins {
    float at[2 * rounds];
  };
  struct Bands {
    float* at;
  };

  // What a team keeps from frame to frame.
  struct Team {
    const Job& job;
    Point* points;
    unsigned row;
    Clip<float> clip;
    // A task that looks around runs a frame late, so x is `held` until the next has come.
    Complex<float> held[2 * rounds];
    Bins before, own, after;
  };

  Team& kept;
  const Job& job = kept.job;
  Point* const points = kept.points;
  const unsigned row = kept.row;
  int member = thread_anew() % team;
  const Clip<float> clip = kept.clip;
  bool is_wanted;  // false if the team has no frame, or this thread no team
  int index;       // of the frame in its row
  float terms[kTerms] = {};
  // Unless they are cleared, the assembler keeps an idle thread's old values, and spills.
  Complex<float> x[2 * rounds] = {}, y[2 * rounds] = {};

  SAFEFFT_INLINE TeamsFrame(Team& kept, int index, bool is_wanted)
      : kept(kept), is_wanted(is_wanted), index(is_wanted || Task::looks_around ? index : 0) {}

  // Where it can, an idle team computes the first frame and drops it, so that no team branches.
  SAFEFFT_INLINE bool is_idle() const {
    return (Task::looks_around || Shape::threads % team) && !is_wanted;
  }

  struct Bin {
    TeamsFrame& frame;
    int i;
    int bin;

    SAFEFFT_INLINE Complex<float> x() const { return frame.x[i]; }
    SAFEFFT_INLINE Complex<float> y() const { return frame.y[i]; }
    SAFEFFT_INLINE void set_x(Complex<float> z) const { frame.x[i] = z; }
    SAFEFFT_INLINE void set_y(Complex<float> z) const { frame.y[i] = z; }
    SAFEFFT_INLINE float& operator[](Number& number) const { return number; }
    SAFEFFT_INLINE float& operator[](Bins& bins) const { return bins.at[i]; }

    // array + bin, in a form whose constant part fits into the instruction.
    template <class Value>
    SAFEFFT_INLINE Value* in(Value* array) const {
      return i % 2 ? array + (half - frame.member) - i / 2 * team
                   : array + frame.member + i / 2 * team;
    }

    SAFEFFT_INLINE tasks::Gaps<float> gaps() const {
      const float* beside = frame.columns() + bin;
      const Team& kept = frame.kept;
      return {kept.own.at[i], beside[0], beside[2], kept.before.at[i], kept.after.at[i], 1};
    }
  };

  struct Band {
    const TeamsFrame& frame;
    unsigned band;

    SAFEFFT_INLINE float& operator[](Number& number) const { return number; }
    SAFEFFT_INLINE float& operator[](Bands bands) const { return bands.at[band]; }
    SAFEFFT_INLINE float width() const { return __ldg(&frame.filters().span(band)->z); }
  };

  template <class Visit>
  SAFEFFT_INLINE void each_bin(Visit visit) {
    each_pair([&](int round, int k) {
      visit(Bin{*this, 2 * round, k});
      if (is_pair(round, k)) visit(Bin{*this, 2 * round + 1, half - k});
    });
  }

  template <class Visit>
  SAFEFFT_INLINE void each_band(Visit visit) {
    each_own_band([&](unsigned band) { visit(Band{*this, band}); });
    __syncthreads();
  }

  template <class Function>
  SAFEFFT_INLINE void replace_x(Bins& bins, Function function) {
    each_bin([&](Bin at) { at.set_x(function(at.x(), at[bins])); });
  }

  SAFEFFT_INLINE Bins bins(int) const { return {}; }
  // Columns 0 and 1 are for the bins of `gather`. The third bands are gathered alone.
  SAFEFFT_INLINE Bands bands(int i) const { return {columns() + (3 - i) * column}; }

  static constexpr bool has_bands() { return Shape::has_bands; }
  static constexpr bool has_slopes() { return Shape::slopes; }
  static constexpr bool are_spectra_moderate() { return false; }  // one copy of the code is enough
  static constexpr bool are_moderate(Bins&) { return false; }

  SAFEFFT_INLINE float total(float part) const { return sum_across<team, Shape::threads>(part); }
  SAFEFFT_INLINE float highest(float part) const { return max_across<team, Shape::threads>(part); }
  SAFEFFT_INLINE float larger(float a, float b) const { return max(a, b); }
  SAFEFFT_INLINE bool is_own_within(float part, float least) const {
    return part >= least && part < infinity<float>();
  }
  // In any of the block's frames.
  SAFEFFT_INLINE bool is_any_over(float total, float limit) const {
    return team == Shape::threads ? total > limit : __syncthreads_or(total > limit);
  }

  SAFEFFT_INLINE void gather(Bins& a, Bands to) {
    gather<1>({&a}, [&](unsigned band, float* sums) { to.at[band] = sums[0]; });
  }

  SAFEFFT_INLINE void gather(Bins& a, Bins& b, Bands to_a, Bands to_b) {
    gather<2>({&a, &b},
              [&](unsigned i, float* sums) { to_a.at[i] = sums[0], to_b.at[i] = sums[1]; });
  }

  // Mel filters have no bin in over two bands. Any others come by way of a free column.
  SAFEFFT_INLINE void spread(Bands from, Bins& to) {
    unsigned widest = 0;
    each_bin(
        [&](Bin at) { at[to] = filters().first_two(at.in(filters().of_bin(0)), from.at, widest); });
    if (widest <= 2) return;
    float* others = columns() + column;
    SAFEFFT_NO_UNROLL
    for (int i = 0, k = member; 2 * k <= half; k += i++ % 2 * team) {
      int bin = i % 2 ? half - k : k;
      others[bin] = filters().others(bin, from.at, job.filters);
    }
    each_bin([&](Bin at) { at[to] += others[at.bin]; });
  }

  SAFEFFT_INLINE void write_spectrum(float edge) {
    Point* out = (Point*)job.analysed + number() * (half + 1);
    if (is_wanted) each_bin([&](Bin at) { out[at.bin] = weigh(at, at.x(), edge); });
  }

  SAFEFFT_INLINE void read_spectrum(float edge) {
    read_along((const float2*)&job.spectrum(row, index, 0), job.spectrum.strides[2],
               [&](Bin at, float2 z) { at.set_x(weigh(at, {z.x, z.y}, edge)); });
  }

  template <class Function>
  SAFEFFT_INLINE void write_output(Function function) {
    float* out = job.output + number() * (Shape::has_bands ? int(job.bands) : half + 1);
    if (!is_wanted && !Shape::has_bands) return;
    Bins values{};
    each_bin([&](Bin at) { (Shape::has_bands ? at[values] : out[at.bin]) = function(at.x()); });
    if constexpr (Shape::has_bands && Shape::threads == kWarp && 4 * team >= kWarp)
      write_bands_together(values);
    else if constexpr (Shape::has_bands)
      gather<1>({&values}, [&](unsigned band, float* sums) {
        if (is_wanted) out[band] = sums[0];
      });
  }

  SAFEFFT_INLINE Bins read_grad() {
    Bins grad{};
    if constexpr (Shape::has_bands) {
      __syncthreads();
      read_bands(Bands{columns()});
      __syncthreads();
      spread(Bands{columns()}, grad);
    } else {
      read_along(&job.grad(row, 0, index), job.grad.strides[1],
                 [&](Bin at, float own) { at[grad] = own; });
    }
    return grad;
  }

  SAFEFFT_INLINE void write_bands(Bands from) const {
    float* out = job.output + number() * int(job.bands);
    if (is_wanted) each_own_band([&](unsigned band) { out[band] = from.at[band]; });
  }

  SAFEFFT_INLINE void read_bands(Bands to) const {
    const float* in = &job.grad(row, 0, index);
    each_own_band([&](unsigned band) { to.at[band] = __ldg(in + band * job.grad.strides[1]); });
  }

  // What follows is for the sweep.

  SAFEFFT_INLINE void untangle(float gain) {
    each_pair([&](int round, int k) {
      unrolled<Task::signals>([&](int side) {
        Pair pair = Fft::untangled(points + side * Shape::pitch, k, gain);
        (side ? y : x)[2 * round] = pair.low, (side ? y : x)[2 * round + 1] = pair.high;
      });
    });
  }

  SAFEFFT_INLINE void tangle() {
    if (Shape::has_bands || Task::looks_around)
      __syncthreads();  // the columns are still being read
    member = thread_anew() % team;
    each_pair([&](int round, int k) {
      unrolled<Shape::slopes>([&](int side) {
        Complex<float> low = (side ? y : x)[2 * round], high = (side ? y : x)[2 * round + 1];
        Fft::tangle(points + side * Shape::pitch, k, {low, select(is_pair(round, k), high, low)});
      });
    });
    __syncthreads();
  }

  // Takes the gaps of the frame that was just transformed, and turns to the one before it.
  SAFEFFT_INLINE void step_back(bool is_next_wanted) {
    auto &before = kept.before, &own = kept.own, &after = kept.after;
    before = own, own = after;
    each_bin([&](Bin at) { at[after] = Task::gap(at.x(), at.y()); });
    unrolled<2 * rounds>([&](int i) {
      Complex<float> latest = x[i];
      x[i] = kept.held[i], kept.held[i] = latest;
    });
    if (index == 1) before = own;
    --index, is_wanted = is_next_wanted;
    __syncthreads();
    each_bin([&](Bin at) {
      columns()[at.bin + 1] = at[own];
      if (is_edge(at)) columns()[at.bin ? half + 2 : 0] = at[own];
    });
    __syncthreads();
  }

 private:
  template <class Visit>
  SAFEFFT_INLINE void each_pair(Visit visit) const {
    if (is_idle()) return;
    in_rounds<half / 2 + 1, team>(member, [&](int round) { visit(round, member + round * team); });
  }

  // The middle bin has no partner. For most rounds the compiler can tell.
  static SAFEFFT_INLINE bool is_pair(int round, int k) {
    return 2 * (round + 1) * team <= half || (2 * round * team < half && 2 * k < half);
  }
  SAFEFFT_INLINE bool is_edge(Bin at) const { return at.i < 2 && member == 0; }

  SAFEFFT_INLINE Complex<float> weigh(Bin at, Complex<float> z, float edge) const {
    return is_edge(at) ? weighed<float>(z, 0, 0, 1, edge) : z;
  }

  template <class Visit>
  SAFEFFT_INLINE void each_own_band(Visit visit) const {
    SAFEFFT_NO_UNROLL
    for (unsigned band = member; !is_idle() && band < unsigned(job.bands); band += team)
      visit(band);
  }

  // With a stride of 1, each instruction holds its own offset, and nothing is worth caching.
  template <class Value, class Visit>
  SAFEFFT_INLINE void read_along(const Value* first, Index stride, Visit visit) {
    if (stride == 1) each_bin([&](Bin at) { visit(at, __ldcs(at.in(first))); });
    else each_bin([&](Bin at) { visit(at, __ldg(first + at.bin * stride)); });
  }

  template <int Count>
  SAFEFFT_INLINE void fill_columns(Bins* const (&from)[Count]) {
    __syncthreads();
    unrolled<Count>([&](int i) {
      each_bin([&](Bin at) { columns()[i * column + at.bin] = at[*from[i]]; });
      if (!is_idle() && member == 0)
        unrolled<column - half - 1>([&](int j) { columns()[i * column + half + 1 + j] = 0; });
    });
  }

  template <int Count, class Visit>
  SAFEFFT_INLINE void gather(Bins* const (&from)[Count], Visit visit) {
    fill_columns(from);
    filters().template each_band<Count, (half < 256 ? 2 : 4), team>(
        is_idle() ? ~0u : member, columns(), column, visit);
  }

  // The warp's teams hold neighbouring frames. A thread takes a band of them all, and so loads its
  // weights once.
  SAFEFFT_INLINE void write_bands_together(Bins& values) {
    constexpr int teams = kWarp / team, pitch = 2 * Shape::pitch;
    const unsigned lane = thread_anew(), bands = job.bands;
    fill_columns<1>({&values});
    if (lane < teams * team) {
      SAFEFFT_NO_UNROLL
      for (int i = member; is_idle() && i < column; i += team) columns()[i] = 0;
      if (member == 0) columns()[column] = is_wanted;
    }
    const float* first = columns() - lane / team * pitch;
    float* out = job.output + Index(blockIdx.x) * teams * bands;
    filters().template each_band<teams, 2, kWarp>(lane, first, pitch, [&](unsigned i, float* sums) {
      unrolled<teams>([&](int k) {
        if (first[k * pitch + column]) out[k * bands + i] = sums[k];
      });
    });
  }

  SAFEFFT_INLINE Index number() const { return Index(row) * int(job.frames) + index; }
  SAFEFFT_INLINE float* columns() const { return reinterpret_cast<float*>(points); }
  SAFEFFT_INLINE Filters<const float> filters() const {
    return {job.tables, half + 1, unsigned(job.bands)};
  }
};

}  // namespace safefft::cuda
