// Walks a sweep's frames: in stretches for the threads, and in groups for the lanes.
#include <atomic>
#include <new>
#include <utility>

#include "sweep_tasks.h"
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
      : transform(job.size),
        step(kLanes<T> - context),
        reach((job.size - 1) / job.hop),
        // A stretch must not reach the next but one, which another thread may be adding to.
        frames(step * max(kGroups, divided_up(reach + context, step))),
        height(min(job.hop, job.size)),
        width(context + frames + reach) {
    for (Index j = 0; j < job.size; ++j) {
      offsets.push_back(j % job.hop * width + j / job.hop);
      window.push_back(job.window[j] / 2);  // the transform doubles
    }
  }

  RealTransform<T> transform;
  Index step;    // the frames that a group adds
  Index reach;   // the later hops that a frame covers
  Index frames;  // in a stretch
  Index height, width;
  std::vector<Index> offsets;  // of a frame's samples in a table
  std::vector<T> window;
};

template <class T>
SAFEFFT_INLINE void read_frames(const Plan<T>& plan, const T* table, Complexes<T>* points) {
  for (size_t j = 0; j < plan.window.size(); j += 2) {
    const T *even = table + plan.offsets[j], *odd = table + plan.offsets[j + 1];
    Complex<T> window{plan.window[j], plan.window[j + 1]};
    Complexes<T>& point = points[plan.transform.place(j / 2)];
    SAFEFFT_EACH_LANE(lane)  // hot
      point.set(lane, {even[lane] * window.re, odd[lane] * window.im});
  }
}

template <class T>
SAFEFFT_INLINE void add_frames(const Plan<T>& plan, T* table, const Complexes<T>* points) {
  for (size_t j = 0; j < plan.window.size(); j += 2) {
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
        values_(job.slopes * job.rows * count_) {}

  T& at(Index slope, Index row, Index position) {
    Index place = job_.left + (position < 0 ? position : position - job_.samples);
    return values_[(slope * job_.rows + row) * count_ + place];
  }

  void fold(Index row) {
    for (auto [low, high] : {std::pair(-job_.left, Index(0)), std::pair(job_.samples, end_)}) {
      for (Index position = low; position < high; ++position) {
        Index index = job_.source(position);
        for (Index i = 0; index >= 0 && i < job_.slopes; ++i)
          job_.gradients[i][row * job_.samples + index] += at(i, row, position);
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
  Worker(const Sweep<T>& job, const Plan<T>& plan, Margins<T>& margins)
      : job_(job),
        plan_(plan),
        margins_(margins),
        task_(job),
        signals_(job.inputs, std::vector<T>(plan.height * plan.width)),
        gradients_(job.slopes, std::vector<T>(plan.height * plan.width)),
        spectra_(2, std::vector<Complexes<T>>(job.size / 2 + 2)),
        given_(job.givens + 1),
        output_(job.outputs + 1) {}

  void run(Index row, Index stretch) {
    Index begin = stretch * plan_.frames, count = min(plan_.frames, job_.frames - begin);
    Index first = begin - Task::context, end = begin + count;
    for (Index i = 0; i < job_.inputs; ++i) {
      // Lanes with no frame must not meet another row's NaN.
      if (first < 0 || count < plan_.frames) std::fill(signals_[i].begin(), signals_[i].end(), 0);
      const T* signal = job_.signals[i] + row * job_.samples;
      auto padding = [&](Index position, T& entry) {
        Index index = job_.source(position);
        entry = index < 0 ? 0 : signal[index];
      };
      walk(signals_[i], first, end, [=](Index index, T& entry) { entry = signal[index]; }, padding);
    }
    for (auto& table : gradients_) std::fill(table.begin(), table.end(), 0);
    for (Index offset = 0; offset < count; offset += plan_.step) run_group(row, first, offset);
    for (Index i = 0; i < job_.slopes; ++i) {
      T* gradient = job_.gradients[i] + row * job_.samples;
      walk(gradients_[i], first, end, [=](Index index, T entry) { gradient[index] += entry; },
           [&](Index position, T entry) { margins_.at(i, row, position) += entry; });
    }
  }

 private:
  // Calls inside(index, entry) for each sample under frames [first, end), with its entry in the
  // table, and outside(position, entry) for each position of the padding.
  template <class Inside, class Outside>
  void walk(std::vector<T>& table, Index first, Index end, Inside inside, Outside outside) {
    Index limit = job_.start(end - 1) + job_.size, width = plan_.width;
    for (Index frame = max<Index>(first, 0); job_.start(frame) < limit; ++frame) {
      T* column = table.data() + (frame - first);
      Index start = job_.start(frame), count = min(plan_.height, limit - start);
      Index low = clamp<Index>(-start, 0, count), high = clamp(job_.samples - start, low, count);
      for (Index j = 0; j < low; ++j) outside(start + j, column[j * width]);
#pragma GCC unroll 4
      for (Index j = low; j < high; ++j) inside(start + j, column[j * width]);
      for (Index j = high; j < count; ++j) outside(start + j, column[j * width]);
    }
  }

  void run_group(Index row, Index table_first, Index offset) {
    Index first = table_first + offset, low = Task::context;
    Index count = min<Index>(kLanes<T>, job_.frames - first) - low;
    for (Index i = 0; i < job_.inputs; ++i) {
      run_vectorised<read_frames<T>>(plan_, signals_[i].data() + offset, spectra_[i].data());
      plan_.transform.forward(spectra_[i].data());
    }
    for (Index i = 0; i < job_.givens; ++i) {
      given_[i] = {};
      copy(job_.given + (row * job_.givens + i) * job_.frames + (first + low), count,
           &given_[i][low]);
    }
    run_vectorised<Task::run>(task_, Group<T>{job_.size / 2 + 1, first, job_.floors[row],
                                              spectra_[0].data(), spectra_[1].data(),
                                              given_.data(), output_.data()});
    for (Index i = 0; i < job_.outputs; ++i) {
      copy(&output_[i][low], count,
           job_.output + (row * job_.outputs + i) * job_.frames + (first + low));
    }
    for (Index i = 0; i < job_.slopes; ++i) {
      plan_.transform.adjoint(spectra_[i].data());
      run_vectorised<add_frames<T>>(plan_, gradients_[i].data() + offset, spectra_[i].data());
    }
  }

  // A copy of a known size needs no call.
  static void copy(const T* from, Index count, T* to) {
    if (count == kLanes<T>) SAFEFFT_LIBM(memcpy)(to, from, sizeof(Reals<T>));
    else std::copy_n(from, count, to);
  }

  const Sweep<T>& job_;
  const Plan<T>& plan_;
  Margins<T>& margins_;
  Task task_;
  std::vector<std::vector<T>> signals_, gradients_;
  std::vector<std::vector<Complexes<T>>> spectra_;
  Column<T> given_, output_;
};

// Neighbouring stretches add to the same samples, so the even ones go first and the odd ones
// after: no locks, and the same result on any number of threads.
template <class T, class Task>
void run_task(const Sweep<T>& job) {
  Plan<T> plan(job, Task::context);
  Margins<T> margins(job);
  std::atomic<bool> exhausted = false;
  for (Index parity : {0, 1}) {
    Index each = (divided_up(job.frames, plan.frames) + 1 - parity) / 2;  // in a row
    if (each == 0) break;
    parallel_for(job.rows * each, plan.frames * job.size / 2, [&](Index begin, Index end) {
      try {
        Worker<T, Task> worker(job, plan, margins);
        for (Index i = begin; i < end; ++i) worker.run(i / each, i % each * 2 + parity);
      } catch (const std::bad_alloc&) {
        exhausted = true;
      }
    });
  }
  if (exhausted) throw std::bad_alloc();
  parallel_for(job.slopes ? job.rows : 0, 4 * job.size, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) margins.fold(row);
  });
}

}  // namespace

template <class T>
void sweep(const Sweep<T>& job) {
  switch (job.task) {
    case 0: return run_task<T, Spectrogram<T>>(job);
    case 1: return run_task<T, Magnitudes<T>>(job);
    case 2: return run_task<T, Compressed<T>>(job);
    default: return run_task<T, Phases<T>>(job);
  }
}

template void sweep(const Sweep<float>&);
template void sweep(const Sweep<double>&);

}  // namespace safefft::cpu
