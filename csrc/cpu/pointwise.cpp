// Turns each formula into a threaded, vectorised kernel over any layout.
#include <type_traits>
#include <utility>

#include "staging.h"
#include "threads.h"

namespace safefft::cpu {
namespace {

constexpr Index kGrain = 16384;  // fewer elements do not pay for waking a thread

template <auto Formula>
struct Kernel;

template <class... Args, void (*Formula)(Args...)>
struct Kernel<Formula> {
  static constexpr int operands = sizeof...(Args);
  static_assert(operands <= kMaxOperands);

  template <class Arg>
  using Value = typename Slot<Arg>::Value;

  // Numbers are read before the loop, so that what depends on them alone is computed once.
  template <class Arg>
  struct Column {
    Value<Arg>* values;
    SAFEFFT_INLINE Value<Arg>& operator[](Index i) { return values[i]; }
  };
  struct Constant {
    double value;
    SAFEFFT_INLINE double& operator[](Index) { return value; }
  };
  template <class Arg>
  using Source = std::conditional_t<Slot<Arg>::is_number, Constant, Column<Arg>>;

  template <class Arg>
  static Source<Arg> source(Value<Arg>* block) {
    if constexpr (Slot<Arg>::is_number) return {*block};
    else return {block};
  }

  template <class Arg>
  static SAFEFFT_INLINE bool has_huge_angle(Source<Arg> angles, Index count) {
    if constexpr (Slot<Arg>::is_angle) {
      Bits<Value<Arg>> found = 0;
      for (Index i = 0; i < count; ++i) found |= Slot<Arg>::pass(angles[i], true).is_huge();
      return found;
    }
    return false;
  }

  static SAFEFFT_INLINE void loop(Index count, Source<Args>... columns) {
    if ((has_huge_angle<Args>(columns, count) || ...)) {
      for (Index i = 0; i < count; ++i) Formula(Slot<Args>::pass(columns[i], true)...);
    } else {
      SAFEFFT_INDEPENDENT
      for (Index i = 0; i < count; ++i) Formula(Slot<Args>::pass(columns[i], false)...);  // hot
    }
  }

  static void run_range(Index begin, Index end, Stage<Value<Args>>&&... stages) {
    for (; begin < end; begin += kBlock) {
      Index count = min(kBlock, end - begin);
      ((Slot<Args>::is_result ? void() : stages.load(begin, count)), ...);
      run_vectorised<loop>(count, source<Args>(stages.block(begin))...);
      ((Slot<Args>::is_result ? stages.store(begin, count) : void()), ...);
    }
  }

  template <int... I>
  static void run_staged(const Elements& elements, std::integer_sequence<int, I...>) {
    Index count = 1;
    for (Index d = 0; d < elements.dims; ++d) count *= elements.sizes[d];
    parallel_for(count, kGrain, [&](Index begin, Index end) {
      run_range(begin, end, Stage<Value<Args>>(elements, I)...);
    });
  }

  static void run(const Elements& elements) {
    run_staged(elements, std::make_integer_sequence<int, operands>());
  }
};

}  // namespace

const std::vector<PointwiseKernel>& pointwise_kernels() {
#define SAFEFFT_ENTRY(name)                                                                     \
  {#name, Kernel<formulas::name<float>>::operands, Kernel<formulas::name<float>>::run, \
   Kernel<formulas::name<double>>::run},
  static const std::vector<PointwiseKernel> kernels = {SAFEFFT_POINTWISE_KERNELS(SAFEFFT_ENTRY)};
  return kernels;
}

}  // namespace safefft::cpu
