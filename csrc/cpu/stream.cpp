// The sweep's transform without its tables and threads, which take longer than one frame does.
// The lanes hold the frames of all rows in turn.
#include "stream.h"

#include <algorithm>

#include "lanes.h"

namespace safefft::cpu {
namespace {

// For each row, its state and then its hops.
template <class T>
class Timeline {
 public:
  Timeline(const Hops& job, const T* state)
      : job_(job),
        overlap_(job.size - job.hop),
        fresh_(job.frames * job.hop),
        samples_(job.rows * (overlap_ + fresh_)) {
    for (Index r = 0; r < job.rows; ++r) std::copy_n(state + r * overlap_, overlap_, row(r));
  }

  T* frame(Index i) { return row(i / job_.frames) + i % job_.frames * job_.hop; }

  void append(const T* hops) {
    for (Index r = 0; r < job_.rows; ++r) std::copy_n(hops + r * fresh_, fresh_, row(r) + overlap_);
  }

  void copy_hops(T* to) {
    for (Index r = 0; r < job_.rows; ++r) std::copy_n(row(r) + job_.lead, fresh_, to + r * fresh_);
  }

  void copy_state(T* to) {
    for (Index r = 0; r < job_.rows; ++r) std::copy_n(row(r) + fresh_, overlap_, to + r * overlap_);
  }

 private:
  T* row(Index r) { return samples_.data() + r * (overlap_ + fresh_); }

  const Hops& job_;
  Index overlap_, fresh_;
  std::vector<T> samples_;
};

template <class T>
std::vector<T> whole_window(const Hops& job, const T* window, T scale) {
  std::vector<T> whole(job.size);
  T* middle = whole.data() + (job.size - job.width) / 2;
  for (Index j = 0; j < job.width; ++j) middle[j] = window[j] * scale;  // hot
  return whole;
}

// The index of frame i's first bin. Its next is `frames` further.
Index first_bin(const Hops& job, Index i) {
  return i / job.frames * (job.size / 2 + 1) * job.frames + i % job.frames;
}

}  // namespace

template <class T>
void step(const Step<T>& job) {
  auto transform = transform_of<T>(job.size);
  Index half = job.size / 2, count = job.rows * job.frames;
  std::vector<T> window = whole_window(job, job.window, T(job.scale / 2));  // the transform doubles
  Timeline<T> signal(job, job.state);
  signal.append(job.input);
  signal.copy_state(job.next);
  for (Index first = 0; first < count; first += kLanes<T>) {
    int lanes = int(min<Index>(kLanes<T>, count - first));
    std::vector<Complexes<T>> points(half + 1);
    for (int lane = 0; lane < lanes; ++lane) {
      const T* x = signal.frame(first + lane);
      for (Index j = 0; j < job.size; j += 2)
        points[transform->places()[j / 2]].set(lane, {x[j] * window[j], x[j + 1] * window[j + 1]});
    }
    transform->forward(points.data());
    for (int lane = 0; lane < lanes; ++lane) {
      Complex<T>* bins = job.output + first_bin(job, first + lane);
      for (Index k = 0; k <= half; ++k) bins[k * job.frames] = points[k][lane];
      bins[0].im = bins[half * job.frames].im = 0;
    }
  }
}

template <class T>
void inverse_step(const InverseStep<T>& job) {
  auto transform = transform_of<T>(job.size);
  Index half = job.size / 2, count = job.rows * job.frames;
  std::vector<T> window = whole_window(job, job.window, T(job.scale));
  Timeline<T> signal(job, job.state);
  for (Index first = 0; first < count; first += kLanes<T>) {
    int lanes = int(min<Index>(kLanes<T>, count - first));
    std::vector<Complexes<T>> points(half + 1);
    for (int lane = 0; lane < lanes; ++lane) {
      const Complex<T>* bins = job.input + first_bin(job, first + lane);
      for (Index k = 1; k < half; ++k) points[k].set(lane, bins[k * job.frames]);
      // The adjoint counts every bin twice, where the inverse counts DC and Nyquist once.
      for (Index k : {Index(0), half}) points[k].set(lane, {bins[k * job.frames].re / 2, 0});
    }
    transform->adjoint(points.data());
    for (int lane = 0; lane < lanes; ++lane) {
      T* x = signal.frame(first + lane);
      for (Index j = 0; j < job.size; j += 2) {
        Complex<T> pair = points[transform->places()[j / 2]][lane];
        x[j] += pair.re * window[j], x[j + 1] += pair.im * window[j + 1];
      }
    }
  }
  signal.copy_hops(job.output);
  signal.copy_state(job.next);
}

template void step(const Step<float>&);
template void step(const Step<double>&);
template void inverse_step(const InverseStep<float>&);
template void inverse_step(const InverseStep<double>&);

}  // namespace safefft::cpu
