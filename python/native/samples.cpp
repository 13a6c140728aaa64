#include "taut/samples.hpp"

#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"

namespace taut::python {

void bind_samples(nb::module_& module) {
  nb::enum_<ReadOptions::Use>(module, "Use")
      .value("training", ReadOptions::Use::training)
      .value("evaluation", ReadOptions::Use::evaluation)
      .value("prediction", ReadOptions::Use::prediction);
  nb::class_<SampleFormat>(module, "SampleFormat").def_ro("classes", &SampleFormat::classes);

  nb::class_<ReadOptions>(module, "ReadOptions")
      .def(nb::init<>())
      .def_rw("use", &ReadOptions::use)
      .def_rw("text_column", &ReadOptions::text_column, nb::arg().none())
      .def_rw("label_column", &ReadOptions::label_column, nb::arg().none())
      .def_rw("max_length", &ReadOptions::max_length, nb::arg().none())
      .def_rw("format", &ReadOptions::format, nb::arg().none())
      .def_rw("on_warning", &ReadOptions::on_warning);

  nb::class_<Samples>(module, "Samples")
      .def_ro("data", &Samples::data)
      .def_ro("format", &Samples::format)
      .def_ro("cut", &Samples::cut)
      // Python reaches a loss and a head only through the JSON of a trainer's options.
      .def("options_json", [](const Samples& samples) {
        return options_to_json(TrainerOptions{.loss = samples.loss, .head = samples.head});
      });

  module.def("is_sample_file", is_sample_file);
  module.def("read_samples", read_samples, without_gil());
}

}  // namespace taut::python
