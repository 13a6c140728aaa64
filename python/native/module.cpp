// The private half of the package: the C++ API as it is. The modules in python/taut/ check and
// convert arguments before they get here.

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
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

  nb::class_<Dataset>(module, "Dataset")
      .def(nb::init<Tensors>())
      .def_static("open", Dataset::open, without_gil())
      .def("merged", &Dataset::merged)
      .def("selected", &Dataset::selected)
      .def("renamed", &Dataset::renamed)
      .def("shapes", &Dataset::shapes)
      .def("size", &Dataset::size)
      .def(
          "rows", [](const Dataset& data, const std::vector<int64_t>& at) { return data.rows(at); },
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

  nb::enum_<InitializerInfo::Role>(module, "Role")
      .value("parameter", InitializerInfo::Role::parameter)
      .value("statistic", InitializerInfo::Role::statistic)
      .value("constant", InitializerInfo::Role::constant);

  record<InitializerInfo>(module, "InitializerInfo",
                          "What Taut does with an initializer, unless told otherwise.")
      .def_ro("name", &InitializerInfo::name)
      .def_prop_ro("dtype", [](const InitializerInfo& info) { return python_name(info.dtype); })
      .def_ro("shape", &InitializerInfo::shape)
      .def_prop_ro(
          "role", [](const InitializerInfo& info) { return python_name(info.role); },
          "'parameter', 'statistic' or 'constant'.")
      .def_ro("reason", &InitializerInfo::reason);

  record<Inspection>(module, "Inspection", "What a model holds.")
      .def_ro("opset", &Inspection::opset, "The version of the default ONNX domain.")
      .def_ro("producer", &Inspection::producer)
      .def_ro("inputs", &Inspection::inputs)
      .def_ro("outputs", &Inspection::outputs)
      .def_ro("initializers", &Inspection::initializers)
      .def_ro("ops", &Inspection::ops, "The number of nodes of each op type.")
      .def_ro("unsupported_ops", &Inspection::unsupported_ops,
              "The op types that Taut lacks, each with the names of the nodes that use it.");

  nb::class_<Model>(module, "Model")
      .def(nb::init<const std::string&>())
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
      .def_ro("total_bytes", &Plan::total_bytes, "Weights, state, constants and the arena.")
      .def_ro("weight_bytes", &Plan::weight_bytes)
      .def_ro("state_bytes", &Plan::state_bytes, "Optimizer state and running statistics.")
      .def_ro("constant_bytes", &Plan::constant_bytes)
      .def_ro("arena_bytes", &Plan::arena_bytes,
              "The batch, activations, gradients, results and kernel scratch.")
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
      .def("__str__", [](const Plan& plan) { return to_string(plan); });

  module.def("parse_bytes", parse_bytes);
}

void bind_predictor(nb::module_& module) {
  nb::class_<PredictorOptions>(module, "PredictorOptions")
      .def(nb::init<>())
      .def_rw("fetch", &PredictorOptions::fetch)
      .def_rw("memory", &PredictorOptions::memory)
      .def_rw("threads", &PredictorOptions::threads)
      .def_rw("max_trips", &PredictorOptions::max_trips)
      .def_rw("experimental", &PredictorOptions::experimental);

  nb::class_<Predictor>(module, "Predictor")
      .def(nb::init<const Model&, const PredictorOptions&>(), without_gil())
      .def("inputs", &Predictor::inputs, without_gil())
      .def("run", &Predictor::run, without_gil())
      .def("plan_batch", nb::overload_cast<const Tensors&>(&Predictor::plan), without_gil())
      .def("plan_shapes", nb::overload_cast<const Shapes&>(&Predictor::plan), without_gil());
}

void bind_trainer_options(nb::module_& module) {
  nb::class_<CrossEntropy>(module, "CrossEntropy")
      .def(nb::init<std::string, std::string, int64_t, int>());
  nb::class_<MeanSquaredError>(module, "MeanSquaredError")
      .def(nb::init<std::string, std::string>());

  using Betas = std::array<double, 2>;
  nb::class_<SGD>(module, "SGD").def(nb::init<double, double, double, double, bool>());
  nb::class_<Adam>(module, "Adam").def(nb::init<double, Betas, double, double>());
  nb::class_<AdamW>(module, "AdamW").def(nb::init<double, Betas, double, double>());

  nb::enum_<Mode>(module, "Mode")
      .value("as_exported", Mode::as_exported)
      .value("train", Mode::train)
      .value("eval", Mode::eval);

  nb::class_<TrainerOptions>(module, "TrainerOptions")
      .def(nb::init<>())
      .def_rw("loss", &TrainerOptions::loss)
      .def_rw("optimizer", &TrainerOptions::optimizer)
      .def_rw("fetch", &TrainerOptions::fetch)
      .def_rw("train", &TrainerOptions::train)
      .def_rw("freeze", &TrainerOptions::freeze)
      .def_rw("mode", &TrainerOptions::mode)
      .def_rw("memory", &TrainerOptions::memory)
      .def_rw("threads", &TrainerOptions::threads)
      .def_rw("seed", &TrainerOptions::seed)
      .def_rw("max_trips", &TrainerOptions::max_trips)
      .def_rw("experimental", &TrainerOptions::experimental);
}

void bind_trainer(nb::module_& module) {
  nb::class_<Progress>(module, "Progress")
      .def_ro("epoch", &Progress::epoch)
      .def_ro("step", &Progress::step)
      .def_ro("steps_per_epoch", &Progress::steps_per_epoch)
      .def_ro("loss", &Progress::loss);

  record<EpochReport>(module, "EpochReport", "How one epoch of Trainer.fit went.")
      .def_ro("epoch", &EpochReport::epoch, "Counted from 1.")
      .def_ro("loss", &EpochReport::loss, "The mean of the steps' losses, weighted by batch size.")
      .def_ro("validation_loss", &EpochReport::validation_loss)
      .def_ro("validation_accuracy", &EpochReport::validation_accuracy,
              "From 0 to 1; only for a cross-entropy loss.")
      .def_ro("seconds", &EpochReport::seconds);

  nb::class_<FitOptions>(module, "FitOptions")
      .def(nb::init<>())
      .def_rw("batch_size", &FitOptions::batch_size)
      .def_rw("epochs", &FitOptions::epochs)
      .def_rw("shuffle", &FitOptions::shuffle)
      .def_rw("validation", &FitOptions::validation)
      .def_rw("on_step", &FitOptions::on_step)
      .def_rw("on_epoch", &FitOptions::on_epoch)
      .def_rw("on_warning", &FitOptions::on_warning);

  nb::class_<Trainer>(module, "Trainer")
      .def(nb::init<const Model&, const TrainerOptions&>(), without_gil())
      .def("inputs", &Trainer::inputs, without_gil())
      .def("parameters", &Trainer::parameters, without_gil())
      .def("plan_batch", nb::overload_cast<const Tensors&>(&Trainer::plan), without_gil())
      .def("plan_shapes", nb::overload_cast<const Shapes&>(&Trainer::plan), without_gil())
      .def("step", &Trainer::step, without_gil())
      .def("evaluate", &Trainer::evaluate, without_gil())
      .def("fit", &Trainer::fit, without_gil())
      .def("weight_names", &Trainer::weight_names, without_gil())
      .def("weight", &Trainer::weight, without_gil())
      .def("set_weight", &Trainer::set_weight, without_gil())
      .def("export_model", &Trainer::export_model, without_gil());
}

}  // namespace

NB_MODULE(_native, module) {
  // Objects that a daemon thread or a traceback still holds at exit are no fault of the user's.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);

  module.def("version", version);
  bind_data(module);
  bind_model(module);
  bind_plan(module);
  bind_experimental(module);
  bind_predictor(module);
  bind_trainer_options(module);
  bind_trainer(module);
}

}  // namespace taut::python
