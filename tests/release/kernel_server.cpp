// Runs CPU kernels for tests/release/remote.py, so that the ordinary tests can drive a build with
// sanitizers, or one for another architecture. Each operand gets a heap block of its exact size.
#include <cstdio>
#include <cstring>
#include <string>

#include "cpu/chop.h"
#include "cpu/cosine.h"
#include "cpu/kernels.h"
#include "cpu/norms.h"
#include "cpu/sweep.h"
#include "cpu/targets.h"
#include "cpu/threads.h"

using namespace safefft;
using namespace safefft::cpu;
using Bytes = std::vector<char>;

static bool receive(Bytes& bytes) {
  Index size;
  if (std::fread(&size, sizeof size, 1, stdin) != 1) return false;
  bytes = Bytes(size);
  return !size || std::fread(bytes.data(), size, 1, stdin) == 1;
}

// Uneven ranges, as threads would get.
static int32_t in_three_parts(int64_t begin, int64_t end, int64_t,
                              void (*body)(int64_t, int64_t, void*), void* context) {
  int64_t cuts[] = {begin, begin + (end - begin) / 3, begin + (end - begin) * 5 / 7, end};
  for (int i = 2; i >= 0; --i)
    if (cuts[i] < cuts[i + 1]) body(cuts[i], cuts[i + 1], context);
  return 0;
}

// A job ends with the addresses of its operands, in order.
template <class Job>
static void run_job(void (*kernel)(const Job&), Bytes& packed, std::vector<Bytes>& data) {
  char* slot = packed.data() + packed.size() - data.size() * sizeof(void*);
  for (Bytes& bytes : data) {
    void* address = bytes.data();
    std::memcpy(slot, &address, sizeof address);
    slot += sizeof address;
  }
  Job job;
  std::memcpy(static_cast<void*>(&job), packed.data(), sizeof job);
  kernel(job);
}

static void run_pointwise(const std::string& name, bool in_double, const Bytes& packed,
                          std::vector<Bytes>& data) {
  auto* layout = reinterpret_cast<const Index*>(packed.data());
  Index count = data.size(), dims = (Index(packed.size() / sizeof(Index)) - count) / (1 + count);
  Elements elements{dims, layout, {}};
  for (Index i = 0; i < count; ++i) {
    const Index* entry = layout + dims + i * (1 + dims);
    elements.operands[i] = {data[i].data(), entry[0], entry + 1};
  }
  for (const PointwiseKernel& kernel : pointwise_kernels())
    if (kernel.name == name) (in_double ? kernel.in_double : kernel.in_float)(elements);
}

int main(int, char** arguments) {
  for (int i = 0; i < int(std::size(kTargets)); ++i)
    if (kTargets[i].name == arguments[1]) current_target = i;
  torch_parallel_for = in_three_parts;

  // A request is a header (in_double, count, name), a packed layout or block, and the operands.
  for (Bytes header, packed; receive(header) && receive(packed);) {
    std::string name(header.begin() + 2, header.end());
    std::vector<Bytes> data(header[1]);
    for (Bytes& bytes : data) receive(bytes);
    bool in_double = header[0];
    if (name == "sweep") {
      in_double ? run_job(sweep<double>, packed, data) : run_job(sweep<float>, packed, data);
    } else if (name == "norms") {
      in_double ? run_job(norms<double>, packed, data) : run_job(norms<float>, packed, data);
    } else if (name == "chop") {
      in_double ? run_job(chop<double>, packed, data) : run_job(chop<float>, packed, data);
    } else if (name == "cosines") {
      in_double ? run_job(cosines<double>, packed, data)
                : run_job(cosines<float>, packed, data);
    } else if (name == "frame") {
      in_double ? run_job(frame<double>, packed, data)
                : run_job(frame<float>, packed, data);
    } else if (name == "overlap_add") {
      in_double ? run_job(overlap_add<double>, packed, data)
                : run_job(overlap_add<float>, packed, data);
    } else {
      run_pointwise(name, in_double, packed, data);
    }
    for (const Bytes& bytes : data)
      if (!bytes.empty()) std::fwrite(bytes.data(), bytes.size(), 1, stdout);
    std::fflush(stdout);
  }
}
