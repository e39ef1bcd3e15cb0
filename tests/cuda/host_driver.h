// A stand-in for the CUDA driver that runs kernels on the host, one thread after another.
// A "binary" is the name of a kernel compiled into this same library.
#include <dlfcn.h>

#include <cstring>

#if __has_include(<cuda.h>)
#include <cuda.h>  // so that the compiler holds these definitions to the real declarations
#else
using CUresult = int;
using CUdevice = int;
using CUcontext = struct Context*;
using CUmodule = struct Module*;
using CUfunction = struct Function*;
using CUstream = struct Stream*;
#endif

#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

static struct {
  unsigned x;
} blockIdx, gridDim, threadIdx;

template <class Parameters>
void call(void (*kernel)(Parameters), void* parameters) {
  Parameters copy;
  std::memcpy(&copy, parameters, sizeof copy);
  kernel(copy);
}

#define HOST_KERNEL(name, ...)      \
  SAFEFFT_KERNEL(name, __VA_ARGS__) \
  extern "C" void run_##name(void* parameters) { call(name, parameters); }

static int device_context;
static thread_local int pushed;
static const CUresult kSuccess = CUresult(0), kInvalid = CUresult(1);

extern "C" {

unsigned last_blocks = 0;  // if set, only this many blocks run, from the end of the grid
CUstream last_stream;
int is_current = 0;     // whether threads have the device's context, as after torch has used it
int loads_to_fail = 0;  // for want of memory

CUresult cuInit(unsigned) { return kSuccess; }

CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "invalid argument";
  return kSuccess;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return ordinal == 0 ? kSuccess : kInvalid;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  *context = reinterpret_cast<CUcontext>(&device_context);
  return kSuccess;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = is_current ? reinterpret_cast<CUcontext>(&device_context) : nullptr;
  return kSuccess;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  ++pushed;
  return context == reinterpret_cast<CUcontext>(&device_context) ? kSuccess : kInvalid;
}

CUresult cuCtxPopCurrent_v2(CUcontext*) { return --pushed == 0 ? kSuccess : kInvalid; }

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (loads_to_fail > 0 && loads_to_fail--) return CUresult(2);
  Dl_info self;
  dladdr(&device_context, &self);
  void* kernel = dlsym(dlopen(self.dli_fname, RTLD_NOW), static_cast<const char*>(image));
  *module = static_cast<CUmodule>(kernel);
  return kernel && (pushed || is_current) ? kSuccess : kInvalid;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = reinterpret_cast<CUfunction>(module);
  return std::strcmp(name, "kernel") == 0 ? kSuccess : kInvalid;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                        CUstream stream, void** parameters, void** extra) {
  bool flat = blocks_y * blocks_z * threads_y * threads_z == 1;
  if (!(pushed || is_current) || !flat || !blocks || threads > 1024 || shared || extra) return kInvalid;
  last_stream = stream;
  gridDim.x = blocks;
  // Backwards, so that a kernel which counts on the order of threads fails.
  for (blockIdx.x = blocks; blockIdx.x-- > (last_blocks ? blocks - last_blocks : 0);)
    for (threadIdx.x = threads; threadIdx.x-- > 0;)
      reinterpret_cast<void (*)(void*)>(function)(parameters[0]);
  return kSuccess;
}

}  // extern "C"
