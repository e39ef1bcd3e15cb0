// Runs CPU kernels for tests/release/remote.py, so that the ordinary tests can drive a build with
// sanitizers, or one for another architecture. Each operand gets a heap block of its exact size.
#include <cctype>
#include <cstdio>
#include <cstring>
#include <string>

#include "cpu/struct_kernels.h"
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

// `slots` are the offsets of the operands' addresses in the struct.
static void run_struct(const std::string& name, bool in_double, Bytes& packed, const Bytes& slots,
                       std::vector<Bytes>& data) {
  for (size_t i = 0; i < data.size(); ++i) {
    void* address = data[i].data();
    std::memcpy(&packed[reinterpret_cast<const Index*>(slots.data())[i]], &address, sizeof address);
  }
  for (const StructKernel& kernel : kStructKernels)
    if (kernel.name == name) (in_double ? kernel.in_double : kernel.in_float)(packed.data());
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

  // A request is a header (in_double, count, name), a layout or struct, its slots, and operands.
  for (Bytes header, packed, slots; receive(header) && receive(packed) && receive(slots);) {
    std::string name(header.begin() + 2, header.end());
    std::vector<Bytes> data(header[1]);
    for (Bytes& bytes : data) receive(bytes);
    if (std::isupper(name[0])) run_struct(name, header[0], packed, slots, data);
    else run_pointwise(name, header[0], packed, data);
    for (const Bytes& bytes : data)
      if (!bytes.empty()) std::fwrite(bytes.data(), bytes.size(), 1, stdout);
    std::fflush(stdout);
  }
}
