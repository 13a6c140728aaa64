#include "taut/trainer.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "bindings.hpp"
#include "taut/world.hpp"

namespace taut::python {
namespace {

using Text = std::string;
using Texts = std::vector<std::string>;

void bind_losses(nb::module_& module) {
  using Weights = std::vector<double>;
  nb::class_<CrossEntropy>(module, "CrossEntropy")
      .def(nb::init<Text, Text, int64_t, int, Weights, double, std::optional<bool>>(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  nb::class_<MeanSquaredError>(module, "MeanSquaredError").def(nb::init<Text, Text>());
  nb::class_<L1>(module, "L1").def(nb::init<Text, Text>());
  nb::class_<BinaryCrossEntropy>(module, "BinaryCrossEntropy")
      .def(nb::init<Text, Text, Weights, double, bool>());
  nb::enum_<CTC::Reduction>(module, "LossReduction")
      .value("mean", CTC::Reduction::mean)
      .value("sum", CTC::Reduction::sum);
  nb::class_<CTC>(module, "CTC")
      .def(nb::init<Text, Text, Text, Text, int64_t, CTC::Reduction, bool, std::optional<bool>,
                    bool>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg())
      .def_rw("memory", &CTC::memory);
}

void bind_recipe(nb::module_& module) {
  nb::enum_<Accumulation>(module, "Accumulation")
      .value("mean", Accumulation::mean)
      .value("sum", Accumulation::sum)
      .value("running_mean", Accumulation::running_mean);
  nb::enum_<LRSchedule::Decay>(module, "Decay")
      .value("constant", LRSchedule::Decay::constant)
      .value("linear", LRSchedule::Decay::linear)
      .value("cosine", LRSchedule::Decay::cosine)
      .value("step", LRSchedule::Decay::step);
  nb::enum_<Keep::Kind>(module, "KeepKind")
      .value("all", Keep::Kind::all)
      .value("final", Keep::Kind::final)
      .value("every", Keep::Kind::every)
      .value("sum", Keep::Kind::sum);

  nb::class_<Keep>(module, "Keep").def(nb::init<Keep::Kind, int64_t>());
  nb::class_<LRSchedule>(module, "LRSchedule")
      .def(nb::init<LRSchedule::Decay, int64_t, std::optional<int64_t>, double, int64_t, double>(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg());
  nb::class_<ParameterGroup>(module, "ParameterGroup").def(nb::init<Text, Hyperparameters>());
  nb::class_<ClipGroup>(module, "ClipGroup").def(nb::init<Texts, double>());
  nb::class_<AutomaticLossScale>(module, "AutomaticLossScale").def(nb::init<double, int64_t>());
  nb::class_<HistogramLossScale>(module, "HistogramLossScale")
      .def(nb::init<double, int64_t, double, double, Texts>());
}

void bind_tuning(nb::module_& module) {
  nb::enum_<LinearHead::Pooling>(module, "Pooling")
      .value("none", LinearHead::Pooling::none)
      .value("mean", LinearHead::Pooling::mean)
      .value("first", LinearHead::Pooling::first);
  nb::enum_<LoRA::Storage>(module, "Storage")
      .value("f32", LoRA::Storage::f32)
      .value("bf16", LoRA::Storage::bf16)
      .value("int8", LoRA::Storage::int8);
  nb::class_<LinearHead>(module, "LinearHead")
      .def(nb::init<Text, int64_t, LinearHead::Pooling, Text, Text>());
  nb::class_<LoRA>(module, "LoRA")
      .def(nb::init<int64_t, std::optional<double>, Texts, LoRA::Storage>(), nb::arg(),
           nb::arg().none(), nb::arg(), nb::arg());
}

void bind_options(nb::module_& module) {
  nb::enum_<Recompute::Mode>(module, "RecomputeMode")
      .value("marked", Recompute::Mode::marked)
      .value("norms", Recompute::Mode::norms)
      .value("standard", Recompute::Mode::standard)
      .value("all", Recompute::Mode::all);
  nb::class_<Recompute>(module, "Recompute")
      .def(nb::init<Recompute::Mode, std::vector<std::string>, std::vector<std::string>>());

  nb::class_<TrainerOptions>(module, "TrainerOptions")
      .def(nb::init<>())
      .def("set_optimizer",
           [](TrainerOptions& options, const Text& name, const Hyperparameters& values) {
             options.optimizer = make_optimizer(name, values);
           })
      .def_prop_ro("optimizer_name",
                   [](const TrainerOptions& options) { return Text(name_of(options.optimizer)); })
      .def_rw("loss", &TrainerOptions::loss)
      .def_rw("fetch", &TrainerOptions::fetch)
      .def_rw("train", &TrainerOptions::train)
      .def_rw("freeze", &TrainerOptions::freeze)
      .def_rw("stop_gradient", &TrainerOptions::stop_gradient)
      .def_rw("repair", &TrainerOptions::repair)
      .def_rw("profile", &TrainerOptions::profile)
      .def_rw("groups", &TrainerOptions::groups)
      .def_rw("lr_schedule", &TrainerOptions::lr_schedule)
      .def_rw("accumulate", &TrainerOptions::accumulate)
      .def_rw("accumulation", &TrainerOptions::accumulation)
      .def_rw("clip_norm", &TrainerOptions::clip_norm)
      .def_rw("clip_groups", &TrainerOptions::clip_groups)
      .def_rw("clip_as_popart", &TrainerOptions::clip_as_popart)
      .def_rw("precision", &TrainerOptions::precision)
      .def_rw("loss_scale", &TrainerOptions::loss_scale)
      .def_rw("mode", &TrainerOptions::mode)
      .def_rw("memory", &TrainerOptions::memory)
      .def_rw("offload", &TrainerOptions::offload)
      .def_rw("recompute", &TrainerOptions::recompute)
      .def_rw("distributed", &TrainerOptions::distributed)
      .def_rw("shard_optimizer", &TrainerOptions::shard_optimizer)
      .def_rw("pipeline_stages", &TrainerOptions::pipeline_stages)
      .def_rw("pipeline_cuts", &TrainerOptions::pipeline_cuts)
      .def_rw("head", &TrainerOptions::head)
      .def_rw("lora", &TrainerOptions::lora)
      .def_rw("threads", &TrainerOptions::threads)
      .def_rw("seed", &TrainerOptions::seed)
      .def_rw("resume", &TrainerOptions::resume)
      .def_rw("max_trips", &TrainerOptions::max_trips)
      .def_rw("experimental", &TrainerOptions::experimental)
      .def_rw("on_warning", &TrainerOptions::on_warning);

  nb::class_<EarlyStopping>(module, "EarlyStopping")
      .def(nb::init<int64_t, double, std::optional<Text>>(), nb::arg(), nb::arg(),
           nb::arg().none());
  nb::class_<BatchStream>(module, "BatchStream")
      .def_rw("continues", &BatchStream::continues)
      .def(nb::init<std::function<BatchStream::Next()>, std::optional<int64_t>>(), nb::arg(),
           nb::arg().none());

  nb::class_<FitOptions>(module, "FitOptions")
      .def(nb::init<>())
      .def_rw("batch_size", &FitOptions::batch_size)
      .def_rw("epochs", &FitOptions::epochs)
      .def_rw("epochs_are_total", &FitOptions::epochs_are_total)
      .def_rw("shuffle", &FitOptions::shuffle)
      .def_rw("validation", &FitOptions::validation)
      .def_rw("checkpoint", &FitOptions::checkpoint)
      .def_rw("checkpoint_every", &FitOptions::checkpoint_every)
      .def_rw("on_step", &FitOptions::on_step)
      .def_rw("on_epoch", &FitOptions::on_epoch)
      .def_rw("should_end", &FitOptions::should_end)
      .def_rw("early_stopping", &FitOptions::early_stopping)
      .def_rw("validation_stream", &FitOptions::validation_stream)
      .def_rw("buckets", &FitOptions::buckets)
      .def_rw("padding", &FitOptions::padding)
      .def_rw("log", &FitOptions::log)
      .def_rw("report", &FitOptions::report)
      .def_rw("should_stop", &FitOptions::should_stop);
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
      .def_ro("kernels", &Profile::kernels, "The slowest first.")
      .def_prop_ro("seconds", &Profile::seconds, "Of one run.")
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
  bind_losses(module);
  bind_recipe(module);
  bind_reports(module);
  bind_tuning(module);
  bind_options(module);

  record<World>(module, "World", "The processes that mpirun or srun started together.")
      .def_ro("rank", &World::rank, "This one's number, from 0.")
      .def_ro("size", &World::size);
  module.def("world", world, without_gil(),
             "Starts MPI if a launcher started this process, which otherwise is a world of one.");

  module.def("resumed_options", resumed_options, without_gil());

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
      .def("fit", nb::overload_cast<const Dataset&, const FitOptions&>(&Trainer::fit),
           without_gil())
      .def("fit", nb::overload_cast<const BatchStream&, const FitOptions&>(&Trainer::fit),
           without_gil())
      .def("fit_options", &Trainer::fit_options, without_gil())
      .def("has_unfinished_fit", &Trainer::has_unfinished_fit, without_gil())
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
