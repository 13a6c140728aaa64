#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>

#include "taut/tensor.hpp"

namespace taut::python {

/// Borrows a contiguous array for the tensor's lifetime. Returns false for any other object.
bool borrow_array(nanobind::handle source, Tensor& tensor);

/// Returns a writable NumPy array that shares memory with nothing. NumPy has no bf16, so that
/// becomes float32.
nanobind::object to_array(Tensor tensor);

}  // namespace taut::python

template <>
struct nanobind::detail::type_caster<taut::Tensor> {
  NB_TYPE_CASTER(taut::Tensor, const_name("numpy.typing.NDArray[typing.Any]"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return taut::python::borrow_array(source, value);
  }

  static handle from_cpp(taut::Tensor tensor, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    try {
      return taut::python::to_array(std::move(tensor)).release();
    } catch (python_error& error) {
      error.restore();
      return {};
    } catch (...) {
      return PyErr_NoMemory();
    }
  }
};
