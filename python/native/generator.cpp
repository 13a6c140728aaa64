#include "taut/generator.hpp"

#include <nanobind/stl/function.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "taut/trainer.hpp"

namespace taut::python {

void bind_generator(nb::module_& module) {
  bind_options<GenerationOptions>(module, "GenerationOptions")
      .def_rw("on_token", &GenerationOptions::on_token);

  nb::class_<Prompt>(module, "Prompt")
      .def_static(
          "of_text",
          [](const nb::bytes& text) { return Prompt(std::string(text.c_str(), text.size())); })
      .def_static("of_chat",
                  [](std::string json) { return Prompt(Messages::from_json(std::move(json))); })
      .def_static("of_ids", [](std::vector<int64_t> ids) { return Prompt(std::move(ids)); });

  record<Generation>(module, "Generation", "What a model has written after a prompt.")
      .def_ro("text", &Generation::text)
      .def_ro("tokens", &Generation::tokens, "The new tokens, with the one that stopped them.")
      .def_prop_ro(
          "ended_by",
          [](const Generation& x) {
            return table::choices(x.ended_by)[static_cast<size_t>(x.ended_by)];
          },
          "'stop_token', 'max_tokens', 'context_length' or 'on_token'.")
      .def_ro("tokens_per_second", &Generation::tokens_per_second)
      .def("__str__", [](const Generation& x) { return x.text; });

  nb::class_<Generator>(module, "Generator")
      .def(nb::init<const Model&, const PredictorOptions&>(), without_gil())
      .def("generate", &Generator::generate, without_gil());
  module.def(
      "generate_with",
      [](Trainer& trainer, const Prompt& prompt, const GenerationOptions& options) {
        return trainer.generate(prompt, options);
      },
      without_gil());
}

}  // namespace taut::python
