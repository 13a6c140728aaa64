#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <string>

#include "taut/options.hpp"

namespace taut::python {

namespace nb = nanobind;

// Every call that may wait for a Trainer or Predictor must let go of the GIL, not only the slow
// ones: the thread that holds the mutex needs the GIL for callbacks and to release borrowed arrays.
using without_gil = nb::call_guard<nb::gil_scoped_release>;

/// Returns "Name(field=value, ...)", as for a dataclass.
inline nb::str record_repr(nb::handle self) {
  nb::list fields;
  for (const nb::handle name : self.type().attr("__dict__")) {
    if (nb::str(name).c_str()[0] == '_' || PyCallable_Check(self.attr(name).ptr())) continue;
    fields.append(nb::str("{}={!r}").format(name, self.attr(name)));
  }
  return nb::str("{}({})").format(self.type().attr("__name__"), nb::str(", ").attr("join")(fields));
}

/// Binds a public class whose fields are only read.
template <class T>
nb::class_<T> record(nb::module_& module, const char* name, const char* doc) {
  return nb::class_<T>(module, name, doc).def("__repr__", record_repr);
}

/// Python reaches the options of a table only through JSON.
template <class Options>
nb::class_<Options> bind_options(nb::module_& module, const char* name) {
  return nb::class_<Options>(module, name)
      .def(nb::init<>())
      .def("read", [](Options& options, const std::string& json) { read_options(json, options); })
      .def("to_json", [](const Options& options) { return options_to_json(options); });
}

template <class Enum>
std::string python_name(Enum value) {
  return nb::cast<std::string>(nb::cast(value).attr("name"));
}

void bind_ctc(nb::module_& module);
void bind_experimental(nb::module_& module);
void bind_generator(nb::module_& module);
void bind_samples(nb::module_& module);
void bind_tokenizer(nb::module_& module);
void bind_trainer(nb::module_& module);

}  // namespace taut::python
