#include "taut/ctc.hpp"

#include <nanobind/operators.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "bindings.hpp"

namespace taut::python {
namespace {

using namespace ctc;

void bind_plans(nb::module_& module) {
  nb::class_<LossProblem>(module, "CtcLossProblem")
      .def(nb::init<DType, int64_t, int64_t, int64_t, int64_t, bool>());
  nb::class_<InferenceProblem>(module, "CtcInferenceProblem")
      .def(nb::init<DType, int64_t, int64_t, int64_t, int64_t>());
  nb::class_<PlanOptions>(module, "CtcPlanOptions")
      .def(nb::init<int, std::optional<int64_t>, std::map<std::string, int64_t>>(), nb::arg(),
           nb::arg().none(), nb::arg());
  const auto text = [](const ctc::Plan& plan) { return to_string(plan); };
  nb::class_<ctc::Plan>(module, "CtcPlan",
                        "How the loss or a beam search is divided among threads.")
      .def(nb::init<>())
      .def_prop_ro("is_loss", &ctc::Plan::is_loss)
      .def_prop_ro("threads", &ctc::Plan::threads)
      .def_prop_ro("scratch_bytes", &ctc::Plan::scratch_bytes)
      .def("profile", &ctc::Plan::profile,
           "A flat JSON object, with keys such as 'parallel.batch'.")
      .def(nb::self == nb::self)  // NOLINT(misc-redundant-expression)
      .def(nb::self < nb::self)   // NOLINT(misc-redundant-expression)
      .def(nb::self <= nb::self)  // NOLINT(misc-redundant-expression)
      .def("__hash__",
           [](const ctc::Plan& plan) { return std::hash<std::string>()(plan.profile()); })
      .def("__copy__", [](const ctc::Plan& plan) { return plan; })
      .def("__deepcopy__", [](const ctc::Plan& plan, nb::handle /*memo*/) { return plan; })
      .def("__repr__", text);
  module.def("ctc_plan_loss", plan_loss);
  module.def("ctc_plan_inference", plan_inference);
}

void bind_options(nb::module_& module) {
  nb::enum_<Reduction>(module, "CtcReduction")
      .value("mean", Reduction::mean)
      .value("sum", Reduction::sum)
      .value("none", Reduction::none);
  nb::class_<Scores>(module, "CtcScores").def(nb::init<int64_t, bool, bool>());
  nb::class_<LossOptions>(module, "CtcLossOptions")
      .def(nb::init<Scores, Reduction, bool, std::optional<ctc::Plan>>(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg().none());
  nb::class_<Hotword>(module, "CtcHotword")
      .def(nb::init<Labels, std::optional<double>, std::string>(), nb::arg(), nb::arg().none(),
           nb::arg());
  nb::class_<SearchOptions>(module, "CtcSearchOptions")
      .def(nb::init<Scores, int64_t, int64_t, std::vector<Hotword>>())
      .def_rw("vocabulary", &SearchOptions::vocabulary)
      .def_rw("word_separator", &SearchOptions::word_separator)
      .def_rw("max_labels", &SearchOptions::max_labels)
      .def_rw("label_margin", &SearchOptions::label_margin)
      .def_rw("beam_margin", &SearchOptions::beam_margin)
      .def_rw("plan", &SearchOptions::plan)
      .def_rw("language_model", &SearchOptions::language_model)
      .def_rw("language_weight", &SearchOptions::language_weight)
      .def_rw("word_bonus", &SearchOptions::word_bonus)
      .def_rw("unknown_penalty", &SearchOptions::unknown_penalty)
      .def_rw("lexicon", &SearchOptions::lexicon);
}

void bind_words(nb::module_& module) {
  nb::class_<LanguageModel>(module, "CtcLanguageModel")
      .def_static("open", LanguageModel::open, without_gil())
      .def("counts", &LanguageModel::counts)
      .def("log_probability", &LanguageModel::log_probability);
  nb::class_<Lexicon>(module, "CtcLexicon")
      .def(nb::init<std::vector<std::string>>())
      .def_static("open", Lexicon::open, without_gil())
      .def("words", &Lexicon::words);
}

}  // namespace

void bind_ctc(nb::module_& module) {
  bind_plans(module);
  record<Path>(module, "CtcPath", "A sequence of labels, and where in the frames they lie.")
      .def(nb::self == nb::self)  // NOLINT(misc-redundant-expression)
      .def_ro("labels", &Path::labels)
      .def_ro("times", &Path::times, "Each label's first frame in the likeliest alignment.")
      .def_ro("ends", &Path::ends, "The frame after each label's last.")
      .def_ro("log_probability", &Path::log_probability)
      .def_ro("score", &Path::score,
              "The log-probability, plus what hotwords and a language model add.");
  nb::class_<Vocabulary>(module, "CtcVocabulary")
      .def(nb::init<std::vector<std::string>>())
      .def_static("from_classes", Vocabulary::from_classes)
      .def_static("open", Vocabulary::open)
      .def("tokens", &Vocabulary::tokens)
      .def("blank", &Vocabulary::blank)
      .def("decode", &Vocabulary::decode)
      .def("encode", &Vocabulary::encode);
  bind_words(module);
  bind_options(module);
  nb::class_<StreamingSearch>(module, "CtcStreamingSearch")
      .def(nb::init<SearchOptions>())
      .def("feed", &StreamingSearch::feed, without_gil())
      .def("finish", &StreamingSearch::finish, without_gil());

  module.def("ctc_loss", loss, without_gil());
  module.def(
      "ctc_loss_and_gradient",
      [](const Tensor& x, const Tensor& targets, const Tensor& frames, const Tensor& labels,
         const LossOptions& options) {
        auto [value, gradient] = loss_and_gradient(x, targets, frames, labels, options);
        return std::pair(std::move(value), std::move(gradient));
      },
      without_gil());
  module.def("ctc_beam_search", beam_search, nb::arg(), nb::arg().none(), nb::arg(), without_gil());
  module.def("ctc_greedy", greedy, nb::arg(), nb::arg().none(), nb::arg(), without_gil());
  module.def("ctc_align", align, without_gil());
}

}  // namespace taut::python
