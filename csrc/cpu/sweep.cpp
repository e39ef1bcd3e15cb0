// Walks a sweep's frames: in stretches for the threads, and in groups for the lanes.
#include <atomic>
#include <memory>
#include <new>
#include <utility>

#include "sweep_losses.h"
#include "threads.h"

namespace safefft::cpu {
namespace {

constexpr Index kGroups = 8;  // in a stretch, at least

Index divided_up(Index a, Index b) { return (a + b - 1) / b; }

// The samples under a stretch of frames are held as a strip, padding included. Frames that do not
// overlap lie end to end there.
template <class T>
struct Plan {
  Plan(const Sweep<T>& job, Index context)
      : owned(transform_of<T>(job.size)),
        transform(*owned),
        step(kLanes<T> - context),
        later_hops((job.size - 1) / job.hop),
        // A stretch must not reach the next but one, which another thread may be adding to.
        groups(min(max(kGroups, divided_up(later_hops + context, step)),
                   divided_up(job.frames, step))),
        frames(groups * step),
        pitch(min(job.hop, job.size)),
        hops(context + frames + later_hops),
        window(job.size) {
    for (Index j = 0; j < job.size; ++j)
      window[j] = job.window[j] * T(job.scale / 2);  // the transform doubles
  }

  std::shared_ptr<const RealTransform<T>> owned;
  const RealTransform<T>& transform;
  Index step;            // the frames that a group adds
  Index later_hops;      // the later hops that a frame covers
  Index groups, frames;  // in a stretch
  Index pitch, hops;     // of a strip
  std::vector<T> window;
};

// Framing fetches a line from `soon` for each pair of samples: in all, as much as a group's
// spectra take. So those arrive while there is arithmetic to do.
SAFEFFT_INLINE void fetch(std::uintptr_t soon, Index pair) {
  if (soon) __builtin_prefetch(reinterpret_cast<const void*>(soon + 64 * pair), 0, 2);
}

// Puts a windowed frame into each lane of the points; or, as the adjoint, adds them to the strip.
template <class T, bool Adjoint>
SAFEFFT_INLINE void exchange_frames(const Plan<T>& plan, T* strip, Complexes<T>* points,
                                    std::uintptr_t soon) {
  const Index size = plan.window.size(), pitch = plan.pitch, *places = plan.transform.places();
  const T* window = plan.window.data();
  auto sample = [=](Index j, int i) SAFEFFT_LAMBDA -> Reals<T>& {
    Complexes<T>& point = points[places[j / 2 + i / 2]];
    return i % 2 ? point.im : point.re;
  };
  Index j = 0;
  for (; j + kLanes<T> <= size; j += kLanes<T>) {
    Square<T> square;
    typename Square<T>::Row factors, sum;
    square.load(factors, window + j);
    SAFEFFT_UNROLLED for (int i = 0; i < square.n; ++i) {
      square.load(square.rows[i], Adjoint ? sample(j, i).lanes : strip + i * pitch + j);
      if (!Adjoint) square.rows[i] *= factors;
      if (i % 2) fetch(soon, j / 2 + i / 2);
    }
    square.transpose();
    SAFEFFT_UNROLLED for (int i = 0; i < square.n; ++i) {
      if constexpr (Adjoint) {
        square.load(sum, strip + i * pitch + j);
        square.store(sum += square.rows[i] * factors, strip + i * pitch + j);
      } else {
        square.store(square.rows[i], sample(j, i).lanes);
      }
    }
  }
  for (; j < size; ++j) {
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      T &part = sample(j, j % 2)[lane], &x = strip[lane * pitch + j];
      Adjoint ? x += part * window[j] : part = x * window[j];
    }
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

  void fold(Index slope, Index row) {
    const Framing framing = job_;
    T* gradient = job_.gradient_of(slope) + row * framing.samples;
    const T* value = values_.data() + (slope * job_.rows + row) * count_;
    for (auto [low, high] : {std::pair(-job_.left, Index(0)), std::pair(job_.samples, end_)}) {
      for (Index position = low; position < high; ++position, ++value) {
        if (Index index = framing.source(position); index >= 0) gradient[index] += *value;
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
        signals_{strip(job.x), strip(job.y)},
        gradients_{strip(job.gradient), strip(job.second_gradient)},
        spectra_{Spectra(job.bins() + 1), Spectra(job.y ? job.bins() + 1 : 0)},
        grad_(plan.groups * (job.grads + 1)),
        output_(plan.groups * (job.outputs + 1)) {}

  void run(Index row, Index stretch) {
    Index begin = stretch * plan_.frames, count = min(plan_.frames, job_.frames - begin);
    Index first = begin - Task::context, end = begin + count;
    for (Index i = 0; i < job_.inputs(); ++i)
      run_vectorised<exchange<false>>(*this, i, row, first, end);
    run_vectorised<exchange_columns<false>>(*this, row, begin, count);
    for (auto& strip : gradients_) std::fill(strip.begin(), strip.end(), 0);
    for (Index group = 0; group * plan_.step < count; ++group) run_group(row, first, group);
    run_vectorised<exchange_columns<true>>(*this, row, begin, count);
    for (Index i = 0; i < job_.slopes(); ++i)
      run_vectorised<exchange<true>>(*this, i, row, first, end);
  }

 private:
  using Spectra = std::vector<Complexes<T>>;

  std::vector<T> strip(bool is_used) const {
    return std::vector<T>(is_used * plan_.hops * plan_.pitch);
  }

  // Fills strip i from the samples under frames [first, end), with zeros for all others; or, as the
  // adjoint, adds it to their gradients.
  template <bool Adjoint>
  static SAFEFFT_INLINE void exchange(Worker& self, Index i, Index row, Index first, Index end) {
    const Plan<T>& plan = self.plan_;
    T* strip = (Adjoint ? self.gradients_ : self.signals_)[i].data();
    Index hops = Task::context + divided_up(end - first - Task::context, plan.step) * plan.step;
    for (Index hop = 0; hop < hops + plan.later_hops; ++hop)
      self.exchange_hop<Adjoint>(i, row, first + hop, end, strip + hop * plan.pitch);
  }

  // The same for the hop at which `frame` starts.
  template <bool Adjoint>
  SAFEFFT_INLINE void exchange_hop(Index i, Index row, Index frame, Index end, T* __restrict hop) {
    bool is_used = frame >= 0 && frame < end + plan_.later_hops;
    Index start = is_used ? job_.start(frame) : 0, limit = job_.start(end - 1) + job_.size;
    Index count = is_used ? clamp<Index>(limit - start, 0, plan_.pitch) : 0;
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
    for (Index j = count; !Adjoint && j < plan_.pitch; ++j) hop[j] = 0;

    Index origin = row * job_.samples + start;
    const T *gains = job_.gains, *signal = job_.signal(i);
    T* gradient = job_.gradient_of(i);
    for (Index j = low; !Adjoint && j < high; ++j) hop[j] = signal[origin + j];
    if (gains) {
      for (Index j = low, at = job_.gains_at(frame); j < high; ++j) hop[j] *= gains[at + j];
    }
    for (Index j = low; Adjoint && j < high; ++j) gradient[origin + j] += hop[j];
  }

  // Fills each group's column with what its frames take; or `Writes` what they give. Memory has
  // the frames side by side, so a whole stretch is moved at once.
  template <bool Writes>
  static SAFEFFT_INLINE void exchange_columns(Worker& self, Index row, Index begin, Index count) {
    constexpr Index step = kLanes<T> - Task::context;
    const Index frames = self.job_.frames, height = Writes ? self.job_.outputs : self.job_.grads;
    Reals<T>* columns = (Writes ? self.output_ : self.grad_).data();
    T* array = Writes ? self.job_.output : const_cast<T*>(self.job_.grad);
    for (Index i = 0; i < height; ++i) {
      T* line = array + (row * height + i) * frames + begin;
      auto later = std::uintptr_t(line) + 4 * frames * sizeof(T);  // too far to be foreseen
      for (Index at = 0; at < count; at += 64 / sizeof(T))
        __builtin_prefetch(reinterpret_cast<void*>(later + at * sizeof(T)));
      for (Index at = 0, group = 0; at < count; at += step, ++group) {
        Reals<T>& cell = columns[group * (height + 1) + i];
        T* to = Writes ? line + at : &cell[Task::context];
        const T* from = Writes ? &cell[Task::context] : line + at;
        if (at + step <= count) {
          SAFEFFT_LIBM(memcpy)(to, from, sizeof(T[step]));
        } else {
          if (!Writes) cell = {};
          for (Index k = 0; k < step; ++k)  // of a known length, so that it needs no call
            if (at + k < count) to[k] = from[k];
        }
      }
    }
  }

  void run_group(Index row, Index strip_first, Index group) {
    Index first = strip_first + group * plan_.step, offset = group * plan_.step * plan_.pitch;
    Index low = Task::context, count = min<Index>(kLanes<T>, job_.frames - first) - low;
    std::uintptr_t soon = 0;  // the spectra that this group writes, or that the next reads
    if (job_.analysed) {
      soon = std::uintptr_t(job_.analysed + (row * job_.frames + first) * job_.bins());
    } else if (const Index* strides = job_.spectrum.strides; strides[2] == 1) {
      Index at = row * strides[0] + (first + kLanes<T>) * strides[1];
      soon = std::uintptr_t(job_.spectrum.data) + at * sizeof(Complex<T>);
    }
    for (Index i = 0; i < job_.inputs(); ++i) {
      T* strip = signals_[i].data() + offset;
      run_vectorised<exchange_frames<T, false>>(plan_, strip, spectra_[i].data(), soon);
      plan_.transform.forward(spectra_[i].data());
    }
    Reals<T> weight{};
    for (Index lane = low; job_.weights.data && lane < low + count; ++lane)
      weight[lane] = job_.weights(row, first + lane);
    T floor = job_.floors.data ? job_.floors(row) : 0;
    run_vectorised<Task::run>(task_, Group<T>{job_.bins(), row, first, low + count, floor,
                                              spectra_[0].data(), spectra_[1].data(), &weight,
                                              &grad_[group * (job_.grads + 1)],
                                              &output_[group * (job_.outputs + 1)]});
    for (Index i = 0; i < job_.slopes(); ++i) {
      plan_.transform.adjoint(spectra_[i].data());
      T* strip = gradients_[i].data() + offset;
      run_vectorised<exchange_frames<T, true>>(plan_, strip, spectra_[i].data(), soon);
    }
  }

  const Sweep<T>& job_;
  const Plan<T>& plan_;
  Margins<T>& margins_;
  Task task_;
  std::vector<T> signals_[2], gradients_[2];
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
  parallel_for(job.slopes() * job.rows, 4 * job.size, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) margins.fold(i / job.rows, i % job.rows);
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
