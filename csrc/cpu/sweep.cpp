// Walks a sweep's frames: in stretches for the threads, and in groups for the lanes.
#include <atomic>
#include <memory>
#include <new>
#include <utility>

#include "sweep_losses.h"
#include "threads.h"

namespace safefft::cpu {
namespace {

constexpr Index kGroups = 6;  // in a stretch, at least

Index divided_up(Index a, Index b) { return (a + b - 1) / b; }

// A stretch of a signal is held as a table, with sample f·hop + j at [j][f]. One sample of
// consecutive frames then lies side by side, and framing needs no shuffles either.
template <class T>
struct Plan {
  Plan(const Sweep<T>& job, Index context)
      : owned(transform_of<T>(job.size)),
        transform(*owned),
        step(kLanes<T> - context),
        later_hops((job.size - 1) / job.hop),
        // A stretch must not reach the next but one, which another thread may be adding to.
        frames(step * min(max(kGroups, divided_up(later_hops + context, step)),
                          divided_up(job.frames, step))),
        height(min(job.hop, job.size)),
        pitch(divided_up(height, kLanes<T>) * kLanes<T>),
        width(divided_up(context + frames + later_hops, kLanes<T>) * kLanes<T>),
        offsets(job.size),
        window(job.size) {
    for (Index j = 0, hops = 0; j < job.size; ++j) {
      hops += j == (hops + 1) * job.hop;
      offsets[j] = (j - hops * job.hop) * width + hops;
      window[j] = job.window[j] * T(job.scale / 2);  // the transform doubles
    }
  }

  std::shared_ptr<const RealTransform<T>> owned;
  const RealTransform<T>& transform;
  Index step;    // the frames that a group adds
  Index later_hops;   // the later hops that a frame covers
  Index frames;  // in a stretch
  Index height, pitch, width;  // the last two are whole vectors
  std::vector<Index> offsets;  // of a frame's samples in a table
  std::vector<T> window;
};

// Framing fetches a line from `soon` for each pair of samples: in all, as much as a group's
// spectra take. So those arrive while there is arithmetic to do.
SAFEFFT_INLINE void fetch(std::uintptr_t soon, size_t pair) {
  if (soon) __builtin_prefetch(reinterpret_cast<const void*>(soon + 64 * pair), 0, 2);
}

template <class T>
SAFEFFT_INLINE void read_frames(const Plan<T>& plan, const T* table, Complexes<T>* points,
                                std::uintptr_t soon) {
  for (size_t j = 0; j < plan.window.size(); j += 2) {
    fetch(soon, j / 2);
    const T *even = table + plan.offsets[j], *odd = table + plan.offsets[j + 1];
    Complex<T> window{plan.window[j], plan.window[j + 1]};
    Complexes<T>& point = points[plan.transform.place(j / 2)];
    SAFEFFT_EACH_LANE(lane)  // hot
      point.set(lane, {even[lane] * window.re, odd[lane] * window.im});
  }
}

template <class T>
SAFEFFT_INLINE void add_frames(const Plan<T>& plan, T* table, const Complexes<T>* points,
                               std::uintptr_t soon) {
  for (size_t j = 0; j < plan.window.size(); j += 2) {
    fetch(soon, j / 2);
    T *even = table + plan.offsets[j], *odd = table + plan.offsets[j + 1];
    Complex<T> window{plan.window[j], plan.window[j + 1]};
    const Complexes<T>& point = points[plan.transform.place(j / 2)];
    SAFEFFT_EACH_LANE(lane) even[lane] = fma(point.re[lane], window.re, even[lane]);  // hot
    SAFEFFT_EACH_LANE(lane) odd[lane] = fma(point.im[lane], window.im, odd[lane]);    // hot
  }
}

// The gradients of the padding. They are folded back last, since that reaches across stretches.
template <class T>
class Margins {
 public:
  explicit Margins(const Sweep<T>& job)
      : job_(job),
        end_(max(job.start(job.frames - 1) + job.size, job.samples)),
        count_(job.left + end_ - job.samples),
        values_(job.slopes() * job.rows * count_) {}

  T& at(Index slope, Index row, Index position) {
    Index place = job_.left + (position < 0 ? position : position - job_.samples);
    return values_[(slope * job_.rows + row) * count_ + place];
  }

  void fold(Index row) {
    for (auto [low, high] : {std::pair(-job_.left, Index(0)), std::pair(job_.samples, end_)}) {
      for (Index position = low; position < high; ++position) {
        Index index = job_.source(position);
        for (Index i = 0; index >= 0 && i < job_.slopes(); ++i)
          job_.gradient_of(i)[row * job_.samples + index] += at(i, row, position);
      }
    }
  }

 private:
  const Sweep<T>& job_;
  Index end_, count_;
  std::vector<T> values_;
};

// One thread's buffers.
template <class T, class Task>
class Worker {
 public:
  template <class Job>
  Worker(const Job& job, const Plan<T>& plan, Margins<T>& margins)
      : job_(job),
        plan_(plan),
        margins_(margins),
        task_(job),
        signals_{table(job.x), table(job.y)},
        gradients_{table(job.gradient), table(job.second_gradient)},
        hops_(kLanes<T> * plan.pitch),
        spectra_{Spectra(job.bins() + 1), Spectra(job.y ? job.bins() + 1 : 0)},
        grad_(job.grads + 1),
        output_(job.outputs + 1) {}

  void run(Index row, Index stretch) {
    Index begin = stretch * plan_.frames, count = min(plan_.frames, job_.frames - begin);
    Index first = begin - Task::context, end = begin + count;
    for (Index i = 0; i < job_.inputs(); ++i)
      run_vectorised<exchange<false>>(*this, i, row, first, end);
    for (auto& table : gradients_) std::fill(table.begin(), table.end(), 0);
    for (Index offset = 0; offset < count; offset += plan_.step) run_group(row, first, offset);
    for (Index i = 0; i < job_.slopes(); ++i)
      run_vectorised<exchange<true>>(*this, i, row, first, end);
  }

 private:
  using Spectra = std::vector<Complexes<T>>;

  std::vector<T> table(bool is_used) const { return std::vector<T>(is_used * plan_.pitch * plan_.width); }

  // Fills table i from the samples under frames [first, end), with zeros for all others; or, as the
  // adjoint, adds it to their gradients.
  template <bool Adjoint>
  static SAFEFFT_INLINE void exchange(Worker& self, Index i, Index row, Index first, Index end) {
    const Plan<T>& plan = self.plan_;
    T *table = (Adjoint ? self.gradients_ : self.signals_)[i].data(), *hops = self.hops_.data();
    for (Index column = 0; column < plan.width; column += kLanes<T>) {
      for (Index j = 0; Adjoint && j < plan.pitch; j += kLanes<T>)
        transpose(table + j * plan.width + column, plan.width, hops + j, plan.pitch);
      for (Index lane = 0; lane < kLanes<T>; ++lane)
        self.exchange_hop<Adjoint>(i, row, first + column + lane, end, hops + lane * plan.pitch);
      for (Index j = 0; !Adjoint && j < plan.pitch; j += kLanes<T>)
        transpose(hops + j, plan.pitch, table + j * plan.width + column, plan.width);
    }
  }

  // The same for the hop at which `frame` starts.
  template <bool Adjoint>
  SAFEFFT_INLINE void exchange_hop(Index i, Index row, Index frame, Index end, T* __restrict hop) {
    bool is_used = frame >= 0 && frame < end + plan_.later_hops;
    Index start = is_used ? job_.start(frame) : 0, limit = job_.start(end - 1) + job_.size;
    Index count = is_used ? clamp<Index>(limit - start, 0, plan_.height) : 0;
    Index low = clamp<Index>(-start, 0, count), high = clamp(job_.samples - start, low, count);
    auto padding = [&](Index j) SAFEFFT_LAMBDA {
      if constexpr (Adjoint) {
        margins_.at(i, row, start + j) += hop[j];
      } else {
        Index index = job_.source(start + j);
        hop[j] = index < 0 ? 0 : job_.signal(i)[row * job_.samples + index];
      }
    };
    for (Index j = 0; j < low; ++j) padding(j);
    for (Index j = high; j < count; ++j) padding(j);
    for (Index j = count; !Adjoint && j < plan_.height; ++j) hop[j] = 0;

    Index origin = row * job_.samples + start;
    const T *gains = job_.gains, *signal = job_.signal(i);
    T* gradient = job_.gradient_of(i);
    for (Index j = low; !Adjoint && j < high; ++j) hop[j] = signal[origin + j];
    if (gains) {
      for (Index j = low, at = job_.gains_at(frame); j < high; ++j) hop[j] *= gains[at + j];
    }
    for (Index j = low; Adjoint && j < high; ++j) gradient[origin + j] += hop[j];
  }

  void run_group(Index row, Index table_first, Index offset) {
    Index first = table_first + offset, low = Task::context;
    Index count = min<Index>(kLanes<T>, job_.frames - first) - low;
    std::uintptr_t soon = 0;  // the spectra that this group writes, or that the next reads
    if (job_.analysed) {
      soon = std::uintptr_t(job_.analysed + (row * job_.frames + first) * job_.bins());
    } else if (const Index* strides = job_.spectrum.strides; strides[2] == 1) {
      Index at = row * strides[0] + (first + kLanes<T>) * strides[1];
      soon = std::uintptr_t(job_.spectrum.data) + at * sizeof(Complex<T>);
    }
    for (Index i = 0; i < job_.inputs(); ++i) {
      run_vectorised<read_frames<T>>(plan_, signals_[i].data() + offset, spectra_[i].data(), soon);
      plan_.transform.forward(spectra_[i].data());
    }
    for (Index i = 0; i < job_.grads; ++i) {
      const T* from = job_.grad + (row * job_.grads + i) * job_.frames + (first + low);
      grad_[i] = {};
      copy(from, count, &grad_[i][low], from);
    }
    Reals<T> weight{};
    for (Index lane = low; job_.weights.data && lane < low + count; ++lane)
      weight[lane] = job_.weights(row, first + lane);
    T floor = job_.floors.data ? job_.floors(row) : 0;
    run_vectorised<Task::run>(task_, Group<T>{job_.bins(), row, first, low + count, floor,
                                              spectra_[0].data(), spectra_[1].data(), &weight,
                                              grad_.data(), output_.data()});
    for (Index i = 0; i < job_.outputs; ++i) {
      T* to = job_.output + (row * job_.outputs + i) * job_.frames + (first + low);
      copy(&output_[i][low], count, to, to);
    }
    for (Index i = 0; i < job_.slopes(); ++i) {
      plan_.transform.adjoint(spectra_[i].data());
      run_vectorised<add_frames<T>>(plan_, gradients_[i].data() + offset, spectra_[i].data(), soon);
    }
  }

  // A copy of a known size needs no call. The processor cannot foresee a stream for each bin.
  static void copy(const T* from, Index count, T* to, const T* stream) {
    __builtin_prefetch(reinterpret_cast<const void*>(std::uintptr_t(stream) + 96));
    if (count == kLanes<T>) SAFEFFT_LIBM(memcpy)(to, from, sizeof(Reals<T>));
    else std::copy_n(from, count, to);
  }

  const Sweep<T>& job_;
  const Plan<T>& plan_;
  Margins<T>& margins_;
  Task task_;
  std::vector<T> signals_[2], gradients_[2];
  std::vector<T> hops_;  // some hops of a signal, on their way to or from a table
  Spectra spectra_[2];
  Column<T> grad_, output_;
};

// Neighbouring stretches add to the same samples, so the even ones go first and the odd ones
// after: no locks, and the same result on any number of threads.
template <class T, class Task, class Job>
void run_task(const Job& job) {
  Plan<T> plan(job, Task::context);
  Margins<T> margins(job);
  std::atomic<bool> exhausted = false;
  for (Index turns = job.slopes() ? 2 : 1, turn = 0; turn < turns; ++turn) {
    Index each = divided_up(divided_up(job.frames, plan.frames) - turn, turns);  // in a row
    if (each == 0) break;
    parallel_for(job.rows * each, plan.frames * job.size / 2, [&](Index begin, Index end) {
      try {
        Worker<T, Task> worker(job, plan, margins);
        for (Index i = begin; i < end; ++i) worker.run(i / each, i % each * turns + turn);
      } catch (const std::bad_alloc&) {
        exhausted = true;
      }
    });
  }
  if (exhausted) throw std::bad_alloc();
  parallel_for(job.slopes() ? job.rows : 0, 4 * job.size, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) margins.fold(row);
  });
}

}  // namespace

#define SAFEFFT_DEFINE_SWEEP(Task)                \
  template <class T>                              \
  void sweep(const Task##Sweep<T>& job) {         \
    run_task<T, Task<T>>(job);                    \
  }                                               \
  template void sweep(const Task##Sweep<float>&); \
  template void sweep(const Task##Sweep<double>&);

SAFEFFT_DEFINE_SWEEP(Analysis)
SAFEFFT_DEFINE_SWEEP(Synthesis)
SAFEFFT_DEFINE_SWEEP(Spectrogram)
SAFEFFT_DEFINE_SWEEP(Magnitudes)
SAFEFFT_DEFINE_SWEEP(Differences)
SAFEFFT_DEFINE_SWEEP(Mels)
SAFEFFT_DEFINE_SWEEP(Compressed)
SAFEFFT_DEFINE_SWEEP(Phases)

}  // namespace safefft::cpu
