#include "taut/trainer.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "bindings.hpp"
#include "taut/world.hpp"

namespace taut::python {
namespace {

void bind_arguments(nb::module_& module) {
  nb::enum_<Keep::Kind>(module, "KeepKind")
      .value("all", Keep::Kind::all)
      .value("final", Keep::Kind::final)
      .value("every", Keep::Kind::every)
      .value("sum", Keep::Kind::sum);
  nb::class_<Keep>(module, "Keep").def(nb::init<Keep::Kind, int64_t>());
  nb::class_<BatchStream>(module, "BatchStream")
      .def_rw("continues", &BatchStream::continues)
      .def(nb::init<std::function<BatchStream::Next()>, std::optional<int64_t>>(), nb::arg(),
           nb::arg().none());

  bind_options<TrainerOptions>(module, "TrainerOptions")
      .def_rw("on_warning", &TrainerOptions::on_warning);
  bind_options<FitOptions>(module, "FitOptions")
      .def_ro("epochs", &FitOptions::epochs)
      .def_rw("validation", &FitOptions::validation)
      .def_rw("validation_stream", &FitOptions::validation_stream)
      .def_rw("on_step", &FitOptions::on_step)
      .def_rw("on_epoch", &FitOptions::on_epoch)
      .def_rw("should_end", &FitOptions::should_end)
      .def_rw("should_stop", &FitOptions::should_stop);
}

template <class Data>
std::pair<std::vector<EpochReport>, std::string> fit(Trainer& trainer, const Data& data,
                                                     const FitOptions& options) {
  const History history = trainer.fit(data, options);
  return {history, table::choices(StopReason()).at(static_cast<size_t>(history.stop_reason))};
}

void bind_reports(nb::module_& module) {
  record<Profile::Kernel>(module, "ProfiledKernel",
                          "One kernel of a Profile, with means for a run.")
      .def_ro("name", &Profile::Kernel::name)
      .def_ro("types", &Profile::Kernel::types)
      .def_ro("calls", &Profile::Kernel::calls)
      .def_ro("seconds", &Profile::Kernel::seconds)
      .def_ro("flops", &Profile::Kernel::flops)
      .def_ro("bytes", &Profile::Kernel::bytes);
  nb::class_<Profile>(module, "Profile", "Where the time of a program goes. It prints as tables.")
      .def_ro("runs", &Profile::runs)
      .def_ro("row_share", &Profile::row_share, "The mean share of the rows that ran.")
      .def_ro("rows_kept_by", &Profile::rows_kept_by,
              "What needed the padded rows too, or nothing.")
      .def_ro("kernels", &Profile::kernels, "The slowest first.")
      .def_prop_ro("seconds", &Profile::seconds, "The mean time of one run.")
      .def(
          "save_trace",
          [](const Profile& profile, const std::filesystem::path& path) {
            profile.save_trace(path);
          },
          nb::arg("path"), "Writes the last run in Chrome's trace format, which Perfetto opens.")
      .def("__repr__", [](const Profile& profile) { return to_string(profile); });

  record<Progress>(module, "Progress", "Where Trainer.fit has got to.")
      .def_ro("epoch", &Progress::epoch, "Counted from 1.")
      .def_ro("step", &Progress::step, "Within the epoch, from 1.")
      .def_ro("steps_per_epoch", &Progress::steps_per_epoch, "0 if the batches have no length.")
      .def_ro("loss", &Progress::loss, "The mean over this epoch so far.")
      .def_ro("results", &Progress::results, "Those of the step that has just been made.");

  record<EpochReport>(module, "EpochReport", "How one epoch of Trainer.fit went.")
      .def_ro("epoch", &EpochReport::epoch, "Counted from 1.")
      .def_ro("loss", &EpochReport::loss, "The mean of the steps' losses, weighted by batch size.")
      .def_ro("validation_loss", &EpochReport::validation_loss)
      .def_ro("validation_accuracy", &EpochReport::validation_accuracy,
              "From 0 to 1; only for a cross-entropy loss.")
      .def_ro("seconds", &EpochReport::seconds)
      .def_ro("skipped_steps", &EpochReport::skipped_steps, "Those whose gradients overflowed.");
}

}  // namespace

void bind_trainer(nb::module_& module) {
  bind_arguments(module);
  bind_reports(module);

  record<World>(module, "World", "The processes that mpirun or srun started together.")
      .def_ro("rank", &World::rank, "This one's number, from 0.")
      .def_ro("size", &World::size);
  module.def("world", world, without_gil(),
             "Starts MPI if a launcher started this process, which otherwise is a world of one.");

  module.def("resumed_options", resumed_options, without_gil());

  module.def(
      "export_model",
      [](const Model& model, const std::string& path, const std::optional<std::string>& adapters,
         const std::vector<std::string>& outputs, const WarningHandler& warn) {
        export_model(model, path, {adapters, outputs, warn});
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), without_gil());

  nb::class_<Trainer>(module, "Trainer")
      .def(nb::init<const Model&, const TrainerOptions&>(), without_gil())
      .def("plan_batch", nb::overload_cast<const Tensors&>(&Trainer::plan), without_gil())
      .def("plan_shapes", nb::overload_cast<const Shapes&>(&Trainer::plan), without_gil())
      .def("set_hyperparameters", &Trainer::set_hyperparameters, nb::arg(), nb::arg().none(),
           without_gil())
      .def("inputs", &Trainer::inputs, without_gil())
      .def("optional_inputs", &Trainer::optional_inputs, without_gil())
      .def("parameters", &Trainer::parameters, without_gil())
      .def("replica", &Trainer::replica)
      .def("replicas", &Trainer::replicas)
      .def("pipeline_cuts", &Trainer::pipeline_cuts, without_gil())
      .def("profile", &Trainer::profile, without_gil())
      .def("step", &Trainer::step, without_gil())
      .def("steps", &Trainer::steps, without_gil())
      .def("step_count", &Trainer::step_count, without_gil())
      .def("hyperparameters", &Trainer::hyperparameters, without_gil())
      .def("evaluate", &Trainer::evaluate, without_gil())
      .def("evaluate_on", &Trainer::evaluate_on, without_gil())
      .def("read_samples", &Trainer::read_samples, without_gil())
      .def("fit", fit<Dataset>, without_gil())
      .def("fit", fit<Samples>, without_gil())
      .def("fit", fit<BatchStream>, without_gil())
      .def("fit_options", &Trainer::fit_options, without_gil())
      .def("weight_names", &Trainer::weight_names, without_gil())
      .def("weight", &Trainer::weight, without_gil())
      .def("set_weight", &Trainer::set_weight, without_gil())
      .def("save_weights", &Trainer::save_weights, without_gil())
      .def("load_weights", &Trainer::load_weights, without_gil())
      .def("save_adapters", &Trainer::save_adapters, without_gil())
      .def("load_adapters", &Trainer::load_adapters, without_gil())
      .def("save", &Trainer::save, without_gil())
      .def("export_model", &Trainer::export_model, without_gil());
}

}  // namespace taut::python
