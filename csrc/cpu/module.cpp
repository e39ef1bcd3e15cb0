// The Python module safefft._native._cpu. It links to nothing of torch, so one binary serves every
// torch, and every Python from 3.10 that has a GIL.
#include <algorithm>
#include <cstring>
#include <iterator>
#include <new>
#include <string>

#include "gpu_launch.h"
#include "pointwise_call.h"
#include "struct_kernels.h"
#include "targets.h"
#include "threads.h"

namespace safefft::cpu {
namespace {

// A list of the names of the items that `keep` accepts.
template <class Items, class Keep>
PyObject* names(const Items& items, Keep keep) {
  Object list(PyList_New(0));
  for (const auto& item : items) {
    Object name(PyUnicode_FromStringAndSize(item.name.data(), item.name.size()));
    if (keep(item) && PyList_Append(list, name) < 0) throw Raised();
  }
  return list.shared();
}

std::string_view bytes_of(PyObject* bytes) {
  char* data;
  Py_ssize_t length;
  if (PyBytes_AsStringAndSize(bytes, &data, &length) < 0) throw Raised();
  return {data, size_t(length)};
}

PyObject* instruction_sets() {
  return names(kTargets, [](const Target& target) { return target.usable; });
}

PyObject* kernel_names() {
  return names(pointwise_kernels(), [](const PointwiseKernel&) { return true; });
}

PyObject* struct_kernel_names() {
  return names(kStructKernels, [](const StructKernel&) { return true; });
}

PyObject* introduce(PyObject* tensor, PyObject* parameter, PyObject* is_grad_enabled,
                    PyObject* dtypes) {
  for (Index i = 0; i < kDTypes; ++i) {
    torch.dtypes[i] = Py_NewRef(item(dtypes, i));
    torch.as_keyword[i] = Object(Py_BuildValue("{sO}", "dtype", torch.dtypes[i])).shared();
  }
  torch.new_empty_strided = attribute(tensor, SAFEFFT_NAME("new_empty_strided")).shared();
  torch.tensor = Py_NewRef(tensor), torch.parameter = Py_NewRef(parameter);
  torch.is_grad_enabled = Py_NewRef(is_grad_enabled);
  Py_RETURN_NONE;
}

PyObject* configure(PyObject* instruction_set, PyObject* parallel_for_address) {
  for (int i = 0; i < int(std::size(kTargets)); ++i) {
    if (!kTargets[i].usable) continue;
    if (PyUnicode_CompareWithASCIIString(instruction_set, kTargets[i].name.data())) continue;
    torch_parallel_for = reinterpret_cast<ParallelFor>(integer(parallel_for_address));
    current_target = i, between_waves = check_signals;
    Py_RETURN_NONE;
  }
  fail("this processor lacks that instruction set");
}

void require_target() {
  if (current_target < 0) fail("no instruction set is configured");
}

PyObject* pointwise(PyObject* device, PyObject* prepare, PyObject* twins, PyObject* args,
                    PyObject* record) {
  PointwiseCall call(twins, args);
  if (!call.check(device, record == Py_None)) Py_RETURN_NONE;
  bool is_recorded = record != Py_None && call.needs_gradient();
  if (PyObject* function = call.function())
    return is_recorded ? call.go_to(record, Py_None) : PyObject_CallObject(function, args);
  if (prepare == Py_None) require_target();
  Object results(prepare == Py_None ? call.run_on_cpu() : call.run_elsewhere(prepare));
  return is_recorded && results != Py_None ? call.go_to(record, results) : results.shared();
}

// Fills in `view`. Returns whether x is a plain tensor of that dtype, on that device.
bool read(View& view, PyObject* x, PyObject* dtype, PyObject* device) {
  if (!x || !PyObject_TypeCheck(x, reinterpret_cast<PyTypeObject*>(torch.tensor))) return false;
  if (attribute(x, SAFEFFT_NAME("dtype")) != dtype) return false;
  view.dtype = std::find(torch.dtypes, torch.dtypes + kDTypes, dtype) - torch.dtypes;
  if (view.dtype == kDTypes) {  // only its size matters
    if (integer(attribute(dtype, SAFEFFT_NAME("itemsize"))) != kItemSizes[kDouble]) return false;
    view.dtype = kDouble;
  }
  return view.read(x) && is_on(x, device);
}

// Appends a tensor's address, and perhaps its strides. Returns whether it is what `array` says: the
// fields of `Array` in safefft/_native/interface.py. `scratch` is read once for all its parts.
bool append(std::string& packed, PyObject* name, PyObject* array, PyObject* tensors,
            PyObject* device, View& scratch) {
  PyObject *dtype = item(array, 0), *shape = item(array, 1), *x = PyDict_GetItem(tensors, name);
  bool is_strided = item(array, 2) == Py_True, is_used = item(array, 3) == Py_True;
  Index rank = PyTuple_Size(shape), offset = integer(item(array, 4)), count = 1;
  if (rank < 0 || rank > kMaxDims || (is_used && offset < 0) != (x && x != Py_None)) return false;
  if (!is_used) return packed.append(sizeof(void*) + is_strided * rank * sizeof(Index), 0), true;

  View view;
  if (offset < 0) {
    if (!read(view, x, dtype, device)) return false;
    if (!(is_strided ? view.rank == rank : view.is_contiguous())) return false;
  } else if (scratch.count < 0) {
    x = PyDict_GetItem(tensors, SAFEFFT_NAME("scratch"));
    if (!read(scratch, x, dtype, device) || !scratch.is_contiguous()) return false;
  }
  for (Index d = 0; d < rank; ++d) {
    Index size = integer(item(shape, d));
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) return false;
    if (is_strided && (offset >= 0 || view.shape[d] != size)) return false;
  }
  if (offset < 0 ? view.count != count
                 : torch.dtypes[scratch.dtype] != dtype || count > scratch.count - offset)
    return false;
  char* data = offset < 0 ? view.data : scratch.data + offset * kItemSizes[scratch.dtype];
  if (std::uintptr_t(data) % std::max<Index>(integer(item(array, 5)), 1)) return false;
  packed.append(reinterpret_cast<char*>(&data), sizeof data);
  if (is_strided) packed.append(reinterpret_cast<char*>(view.strides), rank * sizeof(Index));
  return true;
}

PyObject* pack(PyObject* device, PyObject* numbers, PyObject* arrays, PyObject* tensors) {
  if (!PyDict_Check(arrays) || !PyDict_Check(tensors)) fail("arrays and tensors must be dicts");
  std::string packed(bytes_of(numbers));
  View scratch;
  scratch.count = -1;
  PyObject *name, *array;
  for (Py_ssize_t position = 0; PyDict_Next(arrays, &position, &name, &array);) {
    if (!append(packed, name, array, tensors, device, scratch)) return Py_NewRef(name);
  }
  return PyBytes_FromStringAndSize(packed.data(), packed.size());
}

PyObject* run(PyObject* name, PyObject* in_double, PyObject* parameters) {
  require_target();
  std::string_view packed = bytes_of(parameters);
  for (const StructKernel& kernel : kStructKernels) {
    if (PyUnicode_CompareWithASCIIString(name, kernel.name.data())) continue;
    if (packed.size() != kernel.size) fail("the parameters do not have the size of their struct");
    auto run = in_double == Py_True ? kernel.in_double : kernel.in_float;
    without_gil([&] { run(packed.data()); });
    Py_RETURN_NONE;
  }
  fail("there is no such kernel");
}

PyObject* launch(PyObject* addresses, PyObject* blocks, PyObject* stream, PyObject* parameters) {
  GpuKernel kernel;
  if (bytes_of(addresses).size() != sizeof kernel) fail("these are not a kernel's addresses");
  std::memcpy(&kernel, bytes_of(addresses).data(), sizeof kernel);
  Index count = integer(blocks), handle = integer(stream), status;
  const char* packed = bytes_of(parameters).data();
  // A full queue makes it wait.
  without_gil([&] { status = kernel.launch(count, reinterpret_cast<void*>(handle), packed); });
  return PyLong_FromLongLong(status);
}

// Makes a function of some objects callable from Python.
template <auto Function>
struct Entry;

template <class... Args, PyObject* (*Function)(Args...)>
struct Entry<Function> {
  template <size_t... I>
  static PyObject* spread([[maybe_unused]] PyObject* const* args, std::index_sequence<I...>) {
    return Function(args[I]...);
  }

  static PyObject* call(PyObject*, PyObject* const* args, Py_ssize_t count) try {
    if (count != sizeof...(Args)) fail("wrong number of arguments");
    return spread(args, std::index_sequence_for<Args...>());
  } catch (Raised) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
};

#define SAFEFFT_ENTRY(name, text) \
  {#name, PyCFunction(reinterpret_cast<void (*)()>(Entry<name>::call)), METH_FASTCALL, text}

PyMethodDef methods[] = {
    SAFEFFT_ENTRY(instruction_sets, "Those this processor runs, best first."),
    SAFEFFT_ENTRY(kernel_names, "The pointwise kernels."),
    SAFEFFT_ENTRY(struct_kernel_names, "The kernels that take one struct."),
    SAFEFFT_ENTRY(introduce, "introduce(Tensor, Parameter, is_grad_enabled, dtypes)"),
    SAFEFFT_ENTRY(configure, "configure(instruction_set, address of torch_parallel_for)"),
    SAFEFFT_ENTRY(pointwise,
                  "pointwise(device, prepare, twins, args, record): see `Kernels.pointwise`. With "
                  "None for the first two, the kernel runs on this processor."),
    SAFEFFT_ENTRY(pack,
                  "pack(device, numbers, arrays, tensors): a kernel's struct as bytes, or the name "
                  "of a tensor that does not fit its array."),
    SAFEFFT_ENTRY(run, "run(name, in_double, parameters), for what `pack` gave."),
    SAFEFFT_ENTRY(launch, "launch(addresses, blocks, stream, parameters): the same on a GPU."),
    {},
};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_cpu", "safefft's CPU kernels", -1, methods, {}, {}, {}, {},
};

}  // namespace
}  // namespace safefft::cpu

PyMODINIT_FUNC PyInit__cpu() {
  PyObject* module = PyModule_Create(&safefft::cpu::definition);
#ifdef Py_GIL_DISABLED
  // Only `introduce` and `configure` write shared state, while safefft is being imported. The rest
  // borrow from tuples, and from dicts that no other thread changes.
  if (module && PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED) < 0) Py_CLEAR(module);
#endif
  return module;
}
