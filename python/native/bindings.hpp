#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <string>

namespace taut::python {

namespace nb = nanobind;

// Every call that may wait for a Trainer or Predictor must let go of the GIL, not only the slow
// ones: the thread whose turn it is needs the GIL for callbacks and to release borrowed arrays.
using without_gil = nb::call_guard<nb::gil_scoped_release>;

/// "Name(field=value, ...)", as for a dataclass.
inline nb::str record_repr(nb::handle self) {
  nb::list fields;
  for (const nb::handle name : self.type().attr("__dict__")) {
    if (nb::str(name).c_str()[0] == '_' || PyCallable_Check(self.attr(name).ptr())) continue;
    fields.append(nb::str("{}={!r}").format(name, self.attr(name)));
  }
  return nb::str("{}({})").format(self.type().attr("__name__"), nb::str(", ").attr("join")(fields));
}

/// A public class that is only read.
template <class T>
nb::class_<T> record(nb::module_& module, const char* name, const char* doc) {
  return nb::class_<T>(module, name, doc).def("__repr__", record_repr);
}

template <class Enum>
std::string python_name(Enum value) {
  return nb::cast<std::string>(nb::cast(value).attr("name"));
}

void bind_ctc(nb::module_& module);
void bind_experimental(nb::module_& module);
void bind_trainer(nb::module_& module);

}  // namespace taut::python
