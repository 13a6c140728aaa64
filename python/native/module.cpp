// The private half of the package: the C++ API as it is. The modules in python/taut/ check and
// convert arguments before they get here.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <exception>

#include "arrays.hpp"
#include "bindings.hpp"
#include "taut/taut.hpp"

namespace taut::python {
namespace {

template <class... Details>
void set_python_error(const char* type_name, const Error& error, Details... details) {
  // A damaged file can put any bytes into the names that a message quotes.
  const auto size = static_cast<Py_ssize_t>(std::strlen(error.what()));
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(error.what(), size, "replace"));
  const nb::object type = nb::module_::import_("taut").attr(type_name);
  PyErr_SetObject(type.ptr(), type(message, details...).ptr());
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const BudgetError& error) {
    set_python_error("BudgetError", error, error.minimum_bytes());
  } catch (const ModelError& error) {
    set_python_error("ModelError", error);
  } catch (const InputError& error) {
    set_python_error("InputError", error);
  } catch (const UnsupportedError& error) {
    set_python_error("UnsupportedError", error);
  } catch (const Error& error) {
    set_python_error("Error", error);
  }
}

/// Python's own handler only notes a signal, and would raise KeyboardInterrupt after the run.
void handle_signals() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void bind_data(nb::module_& module) {
  nb::enum_<DType>(module, "DType")
      .value("bool", DType::boolean)
      .value("int8", DType::i8)
      .value("int16", DType::i16)
      .value("int32", DType::i32)
      .value("int64", DType::i64)
      .value("uint8", DType::u8)
      .value("uint16", DType::u16)
      .value("uint32", DType::u32)
      .value("uint64", DType::u64)
      .value("float16", DType::f16)
      .value("bfloat16", DType::bf16)
      .value("float32", DType::f32)
      .value("float64", DType::f64);

  module.def("load_tensors", load_tensors, without_gil());
  module.def("save_tensors", save_tensors, without_gil());
  module.def("save_bytes", [](const std::string& path, const nb::bytes& bytes) {
    save_bytes(path, {bytes.c_str(), bytes.size()});
  });

  nb::class_<Dataset>(module, "Dataset")
      .def(nb::init<Tensors>())
      .def_static("open", Dataset::open, without_gil())
      .def("merged", &Dataset::merged)
      .def("selected", &Dataset::selected)
      .def("renamed", &Dataset::renamed)
      .def("shapes", &Dataset::shapes)
      .def("size", &Dataset::size)
      .def(
          "rows",
          [](const Dataset& data, const std::vector<int64_t>& at,
             const std::map<std::string, double>& values) {
            std::map<std::string, Dataset::Padding> padding;
            for (const auto& [name, value] : values) padding[name].value = value;
            return data.rows(at, padding);
          },
          without_gil())
      .def("load", &Dataset::load, without_gil());
}

void bind_model(nb::module_& module) {
  record<TensorInfo>(module, "TensorInfo", "An input or output as the model declares it.")
      .def_ro("name", &TensorInfo::name)
      .def_prop_ro(
          "dtype", [](const TensorInfo& info) { return python_name(info.dtype); },
          "NumPy's name for the element type, such as 'float32'.")
      .def_ro("shape", &TensorInfo::shape,
              "Sizes, and names for those that may vary. None when even the rank is unknown.");

  record<InitializerInfo>(module, "InitializerInfo",
                          "What Taut does with an initializer, unless told otherwise.")
      .def_ro("name", &InitializerInfo::name)
      .def_prop_ro("dtype", [](const InitializerInfo& info) { return python_name(info.dtype); })
      .def_ro("shape", &InitializerInfo::shape)
      .def_prop_ro(
          "role", [](const InitializerInfo& info) { return std::string(name_of(info.role)); },
          "'parameter', 'frozen', 'statistic', 'buffer', 'constant' or 'optimizer_state'.")
      .def_ro("reason", &InitializerInfo::reason);

  record<Inspection>(module, "Inspection", "What a model holds.")
      .def_ro("opset", &Inspection::opset, "The version of the default ONNX domain.")
      .def_ro("producer", &Inspection::producer)
      .def_ro("inputs", &Inspection::inputs)
      .def_ro("outputs", &Inspection::outputs)
      .def_ro("initializers", &Inspection::initializers)
      .def_ro("ops", &Inspection::ops, "The number of nodes of each op type.")
      .def_ro("unsupported_ops", &Inspection::unsupported_ops,
              "The op types that Taut lacks, each with the names of the nodes that use it.")
      .def_ro("repairs", &Inspection::repairs, "What a Trainer undoes of the exporter's changes.")
      .def_ro("warnings", &Inspection::warnings, "Why the file may not train like its original.");

  nb::class_<Model>(module, "Model")
      .def(nb::init<const std::string&, const std::string&>())
      .def_static("from_bytes",
                  [](const nb::bytes& bytes) {
                    return Model::from_bytes(std::string(bytes.c_str(), bytes.size()));
                  })
      .def("inputs", &Model::inputs)
      .def("outputs", &Model::outputs)
      .def("save", &Model::save, without_gil())
      .def("to_bytes", [](const Model& model) {
        const std::string bytes = model.to_bytes();
        return nb::bytes(bytes.data(), bytes.size());
      });

  module.def("describe_type", describe_type);
  module.def("inspect", inspect, without_gil());

  nb::class_<Builder>(module, "Builder")
      .def(nb::init<int64_t>())
      .def("input", &Builder::input)
      .def("parameter", &Builder::parameter)
      .def("constant", &Builder::constant)
      .def("multi_op", &Builder::multi_op)
      .def("output", &Builder::output)
      .def("build", &Builder::build);
}

void bind_plan(nb::module_& module) {
  record<Plan>(module, "Plan", "What one compiled program needs. It prints as a table.")
      .def_ro("total_bytes", &Plan::total_bytes, "Weights, state, constants, arena and overhead.")
      .def_ro("weight_bytes", &Plan::weight_bytes)
      .def_ro("state_bytes", &Plan::state_bytes, "Optimizer state and running statistics.")
      .def_ro("constant_bytes", &Plan::constant_bytes)
      .def_ro("arena_bytes", &Plan::arena_bytes,
              "The batch, activations, gradients, results and kernel scratch.")
      .def_ro("overhead_bytes", &Plan::overhead_bytes,
              "Taut's code, threads, graph, compiler, programs, and buffers for data and results.")
      .def_ro("lower_bound_bytes", &Plan::lower_bound_bytes,
              "The arena's live bytes at their peak.")
      .def_ro("steps", &Plan::steps, "Kernel calls in one run of the program.")
      .def_ro("kernels", &Plan::kernels,
              "Those that the program holds; a called graph's count once.")
      .def_ro("reference_steps", &Plan::reference_steps,
              "The steps that use the scalar reference evaluation.")
      .def_ro("largest_reference_bytes", &Plan::largest_reference_bytes,
              "The largest tensor that any reference step touches.")
      .def_ro("flops", &Plan::flops, "Operations in matrix products and convolutions.")
      .def_ro("row_share", &Plan::row_share,
              "The share of the rows that runs for this batch, weighted by their work.")
      .def_ro("rows_kept_by", &Plan::rows_kept_by, "What needs the padded rows too, or nothing.")
      .def_ro("largest_at_peak", &Plan::largest_at_peak,
              "The names and bytes of the largest tensors at the arena's peak.")
      .def_ro("savings", &Plan::savings,
              "For people to read: what is recomputed, sliced or offloaded.")
      .def_ro("estimated_slowdown", &Plan::estimated_slowdown,
              "How many times as long the savings make a run, roughly.")
      .def_ro("offloaded_bytes", &Plan::offloaded_bytes, "In files, and not part of the total.")
      .def_ro("unconstrained_bytes", &Plan::unconstrained_bytes,
              "The total if there were no budget.")
      .def(
          "save_report",
          [](const Plan& plan, const std::filesystem::path& path, const std::string& title) {
            plan.save_report(path, title);
          },
          nb::arg("path"), nb::arg("title") = "",
          "Writes one self-contained HTML page that shows where the memory goes.")
      .def("__str__", [](const Plan& plan) { return to_string(plan); });

  module.def("parse_bytes", parse_bytes);
}

void bind_predictor(nb::module_& module) {
  bind_options<PredictorOptions>(module, "PredictorOptions")
      .def_rw("on_warning", &PredictorOptions::on_warning);

  nb::class_<Predictor>(module, "Predictor")
      .def(nb::init<const Model&, const PredictorOptions&>(), without_gil())
      .def("inputs", &Predictor::inputs, without_gil())
      .def("optional_inputs", &Predictor::optional_inputs, without_gil())
      .def("profile", &Predictor::profile, without_gil())
      .def("run", &Predictor::run, without_gil())
      .def("plan_batch", nb::overload_cast<const Tensors&>(&Predictor::plan), without_gil())
      .def("plan_shapes", nb::overload_cast<const Shapes&>(&Predictor::plan), without_gil());
}

}  // namespace

NB_MODULE(_native, module) {
  // Objects that a daemon thread or a traceback still holds at exit are no fault of the user's.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);
  experimental::set_interruption_check(handle_signals);

  module.def("version", version);
  bind_data(module);
  bind_model(module);
  bind_plan(module);
  bind_ctc(module);
  bind_experimental(module);
  bind_predictor(module);
  bind_samples(module);
  bind_tokenizer(module);
  bind_trainer(module);
  bind_generator(module);
}

}  // namespace taut::python
