// Transforms of a tensor's lines, by the sweep's FFT. A team of threads reads a line once, and
// writes its result once. safefft/_fft/lines.py plans them.
#pragma once

#include "../formulas/storage.h"
#include "fft.cuh"
#include "spectra.cuh"

namespace safefft::cuda {

// A line in memory. Unless it `IsWhole`, it ends early: it reads as zeros there, and is not
// written.
template <class Value, bool IsWhole, bool IsAdjacent>
struct Line {
  Value* data;
  int stride, length;

  template <int N>
  struct alignas(N * sizeof(Value)) Run {
    Value at[N];
  };

  template <class T, int N>
  SAFEFFT_INLINE void read(int first, T (&to)[N]) const {
    Run<N> run{};
    if constexpr (IsAdjacent) run = *(const Run<N>*)(data + first);
    unrolled<N>([&](int i) {
      if (!IsAdjacent && has(first + i)) run.at[i] = Run<1>(place(first + i)).at[0];
      assign(run.at[i], to[i]);
    });
  }

  template <class T, int N>
  SAFEFFT_INLINE void write(int first, const T (&from)[N]) const {
    Run<N> run;
    unrolled<N>([&](int i) {
      assign(from[i], run.at[i]);
      if (!IsAdjacent && has(first + i)) place(first + i) = {run.at[i]};
    });
    if constexpr (IsAdjacent) *(Run<N>*)(data + first) = run;
  }

  template <class T>
  SAFEFFT_INLINE T get(int i) const {
    T one[1];
    return read(i, one), one[0];
  }
  template <class T>
  SAFEFFT_INLINE void set(int i, T value) const {
    T one[] = {value};
    write(i, one);
  }

 private:
  SAFEFFT_INLINE bool has(int i) const { return IsWhole || i < length; }
  SAFEFFT_INLINE Run<1>& place(int i) const { return *(Run<1>*)(data + i * stride); }
};

// What safefft/_fft/lines.py has chosen for a block. Neighbouring threads touch neighbouring
// memory: that is along a line, or else `Across` the block's lines.
template <int Threads, int Resident, int Teams, int Pitch, bool ReadsAcross, bool WritesAcross>
struct Block {
  static constexpr int threads = Threads, resident = Resident, teams = Teams, pitch = Pitch;
  static constexpr bool reads_across = ReadsAcross, writes_across = WritesAcross;
};

// A tensor's strides: from line to line along three axes, and then along a line.
struct Steps {
  Index outer, middle, inner, item;
};

template <class X, class Out>
struct Lines {
  Index lines, middle, inner;     // how many there are in all, and along the last two of three axes
  Index given, kept;              // the lengths of x's lines, and of out's
  alignas(8) float weight, edge;  // of the bins or coefficients; and in its place at their edges
  alignas(8) float sign;          // −1 conjugates the bins
  alignas(8) float of_peak, of_rms;  // see `RoundOff`
  Steps steps[2];
  X* x;
  Out* out;
};

// A thread's part in reading a line, or in writing one.
template <class Fft, class Block, class Value, bool IsAcross>
struct Part {
  Fft fft;
  Value* data;
  int stride, length;

  template <class Job>
  SAFEFFT_INLINE Part(const Job& job, Value* tensor, const Steps& steps, int length, Place place)
      : stride(steps.item), length(length) {
    extern __shared__ __align__(16) Point shared[];
    unsigned slot = IsAcross ? place.thread % Block::teams : place.thread / Fft::lanes;
    unsigned lane = IsAcross ? place.thread / Block::teams : place.thread % Fft::lanes;
    unsigned line = unsigned(place.block) * Block::teams + slot, i = 0, j = 0;
    fft = {shared + slot * Block::pitch, lane,
           place.thread >= Block::teams * Fft::lanes || line >= unsigned(job.lines)};
    if (unsigned inner = job.inner; inner > 1) {
      j = line % inner, line /= inner;
      if (unsigned middle = job.middle; middle > 1) i = line % middle, line /= middle;
    }
    data = tensor + (line * steps.outer + i * steps.middle + j * steps.inner);
  }

  // Calls visit(line), in the quickest form that suits it. Its `Size` items go in runs of N.
  template <int Size, int N = 1, class Visit>
  SAFEFFT_INLINE void with_line(Visit visit) const {
    bool is_aligned = reinterpret_cast<unsigned long long>(data) % (N * sizeof(Value)) == 0;
    if (fft.is_idle) return;
    if (length == Size && (IsAcross || (stride == 1 && (N == 1 || is_aligned))))
      visit(Line<Value, true, !IsAcross>{data, stride, length});
    else visit(Line<Value, false, false>{data, stride, length});
  }

  // Calls visit(round, k) for this thread's share of the pairs of bins k and half − k.
  static constexpr int rounds = Fft::half / 2 / Fft::lanes + 1;
  template <int Count = Fft::half / 2 + 1, class Visit>
  SAFEFFT_INLINE void each_pair(Visit visit) const {
    if (fft.is_idle) return;
    in_rounds<Count, Fft::lanes>(
        fft.lane, [&](int round) { visit(round, int(fft.lane) + round * Fft::lanes); });
  }
};

namespace lines {

template <bool Chops>
struct RealToBins {
  template <class Fft, class Block, class Job, class In, class Out>
  static SAFEFFT_INLINE void run(const Job& job, In in, Out out) {
    constexpr int half = Fft::half;
    in.fft.forward([&](int column, auto& v, Point*) {
      in.template with_line<Fft::size, 2>([&](auto line) {
        unrolled<Fft::radix>([&](int j) {
          float two[2];
          line.read(2 * (column + j * Fft::columns), two), v[j] = {two[0], two[1]};
        });
      });
    });
    Pair pairs[Out::rounds] = {};
    out.each_pair([&](int round, int k) {
      bool is_edge = round == 0 && k == 0;
      auto [low, high] = Fft::untangled(out.fft.points, k, (is_edge ? job.edge : job.weight) / 2);
      pairs[round] = {{low.re, (is_edge ? 0 : low.im) * job.sign},
                      {high.re, (is_edge ? 0 : high.im) * job.sign}};
    });
    if constexpr (Chops) {
      RoundOff<float, Fft::lanes, Block::threads> round_off(job, half + 1, [&](auto visit) {
        out.each_pair([&](int round, int k) {
          visit(pairs[round].low);
          if (2 * k < half) visit(pairs[round].high);
        });
      });
      for (Pair& pair : pairs) pair = {round_off.cleared(pair.low), round_off.cleared(pair.high)};
    }
    out.template with_line<half + 1>([&](auto line) {
      out.each_pair([&](int round, int k) {
        line.set(k, pairs[round].low), line.set(half - k, pairs[round].high);
      });
    });
  }
};

struct BinsToReal {
  template <class Fft, class Block, class Job, class In, class Out>
  static SAFEFFT_INLINE void run(const Job& job, In in, Out out) {
    Complex<float> bins[In::rounds][2] = {};
    in.template with_line<Fft::half + 1>([&](auto line) {
      in.each_pair([&](int round, int k) {
        unrolled<2>([&](int i) {
          bins[round][i] = line.template get<Complex<float>>(i ? Fft::half - k : k);
        });
      });
    });
    in.each_pair([&](int round, int k) {
      float re = round == 0 && k == 0 ? job.edge / 2 : job.weight, im = job.weight * job.sign;
      auto [low, high] = bins[round];
      Fft::tangle(in.fft.points, k, {{low.re * re, low.im * im}, {high.re * re, high.im * im}});
    });
    __syncthreads();
    out.fft.adjoint([&](int column, auto& v) {
      out.template with_line<Fft::size, 2>([&](auto line) {
        unrolled<Fft::radix>([&](int j) {
          float two[] = {v[j].re, v[j].im};
          line.write(2 * (column + j * Fft::columns), two);
        });
      });
    });
  }
};

// It takes no weights.
template <bool Inverse>
struct ComplexToComplex {
  template <class Fft, class Block, class Job, class In, class Out>
  static SAFEFFT_INLINE void run(const Job&, In in, Out out) {
    auto turned = [](Complex<float> z) { return Inverse ? swapped(z) : z; };
    in.fft.early_passes([&](int column, auto& v, Point*) {
      in.template with_line<Fft::half>([&](auto line) {
        unrolled<Fft::radix>([&](int j) {
          v[j] = turned(line.template get<Complex<float>>(column + j * Fft::columns));
        });
      });
    });
    out.fft.last_pass([&](int first, auto& v) {
      constexpr int count = sizeof v / sizeof *v;
      out.template with_line<Fft::half>([&](auto line) {
        unrolled<count>([&](int j) { line.set(first + j * (Fft::half / count), turned(v[j])); });
      });
    });
  }
};

// The cosine transform of type 2, or its transpose, by the method of csrc/cpu/cosine.cpp. Of four
// samples from 4·p on, the even ones are point p, and the odd ones, backwards, point half − 1 − p.
template <bool Transposed>
struct Cosines {
  template <class Fft, class Block, class Job, class In, class Out>
  static SAFEFFT_INLINE void run(const Job& job, In in, Out out) {
    constexpr int half = Fft::half, size = Fft::size;
    auto factor = [&](int k) {
      return load(&kTable<Roots<float, half + 1, 4 * size>>.at[k]) *
             ((k ? job.weight : job.edge) / 2);
    };
    auto is_single = [](int k) { return k == 0 || k == half; };  // it holds one coefficient
    if constexpr (Transposed) {
      in.template with_line<size>([&](auto line) {
        auto bin = [&](int k) {
          float high = is_single(k) ? 0 : line.template get<float>(size - k);
          return conj(factor(k) * Complex<float>{line.template get<float>(k), high});
        };
        Pair pairs[In::rounds] = {};
        in.each_pair([&](int round, int k) { pairs[round] = {bin(k), bin(half - k)}; });
        in.each_pair([&](int round, int k) { Fft::tangle(in.fft.points, k, pairs[round]); });
      });
      __syncthreads();
      out.fft.adjoint([&](int column, auto& v) {
        unrolled<Fft::radix>([&](int j) { (&out.fft.point(column))[j * Fft::stride] = v[j]; });
      });
      out.template with_line<size, 4>([&](auto line) {
        out.template each_pair<half / 2>([&](int, int p) {
          Point even = out.fft.point(p), odd = out.fft.point(half - 1 - p);
          float four[] = {even.re, odd.im, even.im, odd.re};
          line.write(4 * p, four);
        });
      });
    } else {
      in.template with_line<size, 4>([&](auto line) {
        float fours[In::rounds][4] = {};
        in.template each_pair<half / 2>([&](int round, int p) { line.read(4 * p, fours[round]); });
        in.template each_pair<half / 2>([&](int round, int p) {
          auto [a, b, c, d] = fours[round];
          in.fft.point(p) = Complex<float>{a, c}, in.fft.point(half - 1 - p) = Complex<float>{d, b};
        });
      });
      __syncthreads();
      in.fft.forward([&](int, auto& v, Point* own) {
        unrolled<Fft::radix>([&](int j) { v[j] = Point(own[j * Fft::stride]); });
      });
      out.template with_line<size>([&](auto line) {
        auto write = [&](int k, Complex<float> bin) {
          Complex<float> z = factor(k) * bin;
          line.set(k, z.re);
          if (!is_single(k)) line.set(size - k, -z.im);
        };
        out.each_pair([&](int, int k) {
          auto [low, high] = Fft::untangled(out.fft.points, k, 1);
          write(k, low), write(half - k, high);
        });
      });
    }
  }
};

}  // namespace lines

template <class Task, class Fft, class Block, class X, class Out>
struct Transformer {
  using Parameters = Lines<X, Out>;
  static_assert(Block::pitch >= Fft::room && Block::pitch > Fft::half);

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    Task::template run<Fft, Block>(
        p, Part<Fft, Block, X, Block::reads_across>(p, p.x, p.steps[0], p.given, place),
        Part<Fft, Block, Out, Block::writes_across>(p, p.out, p.steps[1], p.kept, place));
  }
};

template <class Task, class Fft, class Block, class X, class Out>
constexpr int kBlockSize<Transformer<Task, Fft, Block, X, Out>> = Block::threads;
template <class Task, class Fft, class Block, class X, class Out>
constexpr int kResident<Transformer<Task, Fft, Block, X, Out>> = Block::resident;

}  // namespace safefft::cuda
