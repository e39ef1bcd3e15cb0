// One call of a pointwise kernel: it checks the tensors, lays out the results, and launches.
#pragma once

#include "layout.h"
#include "released.h"

namespace safefft::cpu {

// The fields of `Twins` in safefft/_native/interface.py.
struct Twins {
  PyObject *real, *complex;  // for each kind of input: a kernel's name, a function, or None
  PyObject* gives;           // a word for each result
  int inputs;
  bool needs_double;

  explicit Twins(PyObject* twins)
      : real(item(twins, 0)),
        complex(item(twins, 1)),
        gives(item(twins, 2)),
        inputs(integer(item(twins, 3))),
        needs_double(item(twins, 4) == Py_True) {}

  bool result_is(int result, const char* word) const {
    return PyUnicode_CompareWithASCIIString(item(gives, result), word) == 0;
  }
};

class PointwiseCall {
 public:
  // `args` are the op's: (*inputs, local_eps, eps, *numbers).
  PointwiseCall(PyObject* twins, PyObject* args) : twins_(twins), args_(args) {}

  // Whether there is a kernel for these tensors, and they are plain, on `device`, and broadcast.
  // A subclass is taken only after dispatch, which has run its own rules.
  bool check(PyObject* device, bool is_dispatched) {
    int inputs = twins_.inputs;
    for (int i = 0; !is_dispatched && i <= inputs; ++i) {
      if (item(args_, i) != Py_None && is_subclass(item(args_, i))) return false;
    }
    results_ = PyTuple_Size(twins_.gives);
    if (results_ < 1 || inputs < 1 || inputs + results_ >= kMaxOperands) fail("a bad kernel");
    for (int i = 0; i < inputs; ++i) {
      Index dtype = operands_[i].dtype = dtype_of(item(args_, i));
      if (dtype < 0) return false;
      any_complex_ |= is_complex(dtype);
      precision_ = i == 0 ? real_of(dtype) : promoted(precision_, real_of(dtype));
    }
    name_ = any_complex_ ? twins_.complex : twins_.real;
    if (name_ == Py_None || (twins_.needs_double && precision_ == kDouble)) return false;
    kernel_ = PyCallable_Check(name_) ? nullptr : &named(name_);
    for (int i = 0; !kernel_ && i < inputs; ++i) {
      if (operands_[i].dtype != operands_[0].dtype || precision_ < kFloat) return false;
    }

    PyObject* local_eps = item(args_, inputs);
    total_ = inputs + (local_eps != Py_None);
    if (total_ > inputs && (operands_[inputs].dtype = dtype_of(local_eps)) < 0) return false;
    for (int i = 0; i < total_; ++i) {
      if (!operands_[i].read(item(args_, i)) || !is_on(item(args_, i), device)) return false;
    }
    like_ = twins_.result_is(0, "gradient") ? inputs - results_ : 0;
    if (like_ < 0 || !layout_.arrange(operands_, total_, like_) || !layout_.count) return false;
    if (!kernel_) return true;

    int eps = kernel_->operands - kernel_->numbers - inputs - results_;  // whether it takes one
    if (eps < 0 || eps > 1) fail("the kernel does not have the op's arguments");
    total_ = min(total_, inputs + eps);
    if (total_ < inputs + eps) add_number(item(args_, inputs + 1));
    for (int i = 0; i < kernel_->numbers; ++i) add_number(item(args_, inputs + 2 + i));
    return true;
  }

  // The function that stands in for a kernel, if there is one.
  PyObject* function() const { return kernel_ ? nullptr : name_; }

  bool needs_gradient() const {
    for (int i = 0; i < twins_.inputs; ++i) {
      if (attribute(item(args_, i), SAFEFFT_NAME("requires_grad")) == Py_True)
        return Object(PyObject_CallNoArgs(torch.is_grad_enabled)) == Py_True;
    }
    return false;
  }

  // Joins the results to autograd's graph, by record((results, options), *inputs).
  PyObject* go_to(PyObject* record, PyObject* results) const {
    Object options(PyTuple_GetSlice(args_, twins_.inputs, PY_SSIZE_T_MAX));
    Object given(PyTuple_New(1 + twins_.inputs));
    PyTuple_SetItem(given, 0, Object(PyTuple_Pack(2, results, +options)).shared());
    for (int i = 0; i < twins_.inputs; ++i)
      PyTuple_SetItem(given, 1 + i, Py_NewRef(item(args_, i)));
    return PyObject_CallObject(record, given);
  }

  PyObject* run_on_cpu() {
    Object results = allocate();
    Elements elements = layout_.walk(operands_, total_);
    auto run = in_double() ? kernel_->in_double : kernel_->in_float;
    if (layout_.count < 1024) run(elements);  // sooner than another thread could take its turn
    else without_gil([&] { run(elements); });
    return one_or_several(results);
  }

  // prepare(name, in_double, dtypes) gives launch(blocks, parameters), or None to decline.
  PyObject* run_elsewhere(PyObject* prepare) {
    Object results = allocate(), dtypes(PyTuple_New(total_));
    Elements elements = layout_.walk(operands_, total_);
    if (elements.dims > cuda::kMaxDims) Py_RETURN_NONE;
    GpuLaunch gpu(elements, layout_.count, total_, is_number_);
    if (gpu.blocks > INT32_MAX) Py_RETURN_NONE;
    for (int i = 0; i < total_; ++i) {
      PyObject* dtype = is_number_[i] ? Py_None : torch.dtypes[operands_[i].dtype];
      PyTuple_SetItem(dtypes, i, Py_NewRef(dtype));
    }
    PyObject* is_double = in_double() ? Py_True : Py_False;
    Object launch(PyObject_CallFunctionObjArgs(prepare, name_, is_double, +dtypes, nullptr));
    if (launch == Py_None) Py_RETURN_NONE;
    Object sent(PyObject_CallFunction(launch, "Ly#", gpu.blocks, &gpu.walk, Py_ssize_t(gpu.bytes)));
    return one_or_several(results);
  }

 private:
  static const PointwiseKernel& named(PyObject* name) {
    Py_ssize_t length;
    const char* text = PyUnicode_AsUTF8AndSize(name, &length);
    if (!text) throw Raised();
    for (const PointwiseKernel& kernel : pointwise_kernels()) {
      if (kernel.name == std::string_view(text, length)) return kernel;
    }
    PyErr_Format(PyExc_RuntimeError,
                 "safefft was built without the kernel %U. List it in csrc/formulas/catalog.h, "
                 "and run `python setup.py build_ext --inplace`.",
                 name);
    throw Raised();
  }

  bool in_double() const { return precision_ == kDouble || twins_.needs_double; }

  View& add(void* data, Index dtype, Index rank) {
    View& view = operands_[total_++];
    view.data = static_cast<char*>(data), view.dtype = dtype, view.rank = rank;
    return view;
  }

  void add_number(PyObject* value) {
    numbers_[total_] = PyFloat_AsDouble(value), is_number_[total_] = true;
    if (PyErr_Occurred()) throw Raised();
    add(numbers_ + total_, kDouble, 0);
  }

  Index dtype_of_result(int i) const {
    if (twins_.result_is(i, "gradient")) return operands_[like_ + i].dtype;
    bool complex = twins_.result_is(i, "complex") || (any_complex_ && twins_.result_is(i, "same"));
    return !complex ? precision_ : precision_ == kDouble ? kComplexDouble : kComplexFloat;
  }

  // Makes the results, and adds them to the operands.
  Object allocate() {
    Object results(PyTuple_New(results_));
    Object args(PyTuple_Pack(3, item(args_, like_), +tuple_of(layout_.shape, layout_.rank),
                             +tuple_of(layout_.strides, layout_.rank)));
    for (int i = 0; i < results_; ++i) {
      Index dtype = dtype_of_result(i);
      PyObject* options = dtype == operands_[like_].dtype ? nullptr : torch.as_keyword[dtype];
      Object result(PyObject_Call(torch.new_empty_strided, args, options));
      PyTuple_SetItem(results, i, result.shared());
      View& view = add(address_of(result), dtype, layout_.rank);
      if (!view.data) fail("a result has no memory");
      std::copy_n(layout_.shape, layout_.rank, view.shape);
      std::copy_n(layout_.strides, layout_.rank, view.strides);
    }
    return Object(results.shared());
  }

  PyObject* one_or_several(const Object& results) const {
    return results_ == 1 ? Py_NewRef(item(results, 0)) : results.shared();
  }

  Twins twins_;
  PyObject *args_, *name_ = nullptr;
  const PointwiseKernel* kernel_ = nullptr;
  Index precision_ = kFloat;  // the real dtype to which the inputs promote
  bool any_complex_ = false;
  int results_ = 0, like_ = 0, total_ = 0;  // `total_` counts the operands so far
  View operands_[kMaxOperands];             // inputs, eps, numbers and results
  double numbers_[kMaxOperands];
  bool is_number_[kMaxOperands] = {};
  Layout layout_;
};

}  // namespace safefft::cpu
