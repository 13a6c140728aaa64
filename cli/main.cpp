// The flags of the `taut` command, and its exit status. CLI11 is slow to compile, so no other
// file includes it.

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>
#include <iostream>

#include "commands.hpp"
#include "taut/taut.hpp"

namespace taut::cli {
namespace {

enum ExitStatus : uint8_t { done = 0, failed = 1, wrong_usage = 2, over_budget = 3 };

constexpr const char* training_group = "Training";

CLI::Validator at_least(uint64_t minimum) {
  const auto check = [minimum](const std::string& text) -> std::string {
    uint64_t value = 0;
    const char* const end = text.data() + text.size();
    const auto [rest, error] = std::from_chars(text.data(), end, value);
    if (error == std::errc() && rest == end && value >= minimum) return "";
    return "needs a whole number of at least " + std::to_string(minimum) + ", not " + text;
  };
  return {check, ""};
}

/// One value each time it is given, so that it never swallows the model's path.
CLI::Option* add_repeated(CLI::App& command, const std::string& flag,
                          std::vector<std::string>& values, const std::string& type,
                          const std::string& help) {
  return command.add_option(flag, values, help)->allow_extra_args(false)->type_name(type);
}

void add_model(CLI::App& command, std::string& path) {
  command.add_option("model", path, "An ONNX file")->required()->type_name("FILE");
}

void add_compiler_options(CLI::App& command, experimental::CompilerOptions& options) {
  using experimental::CopyStrategy;
  const auto set_copies = [&options](const std::string& name) {
    options.copies =
        name == "just-in-time" ? CopyStrategy::just_in_time : CopyStrategy::on_enter_and_exit;
  };
  for (CLI::Option* option : {
           command.add_flag("!--no-inline", options.inline_calls, "Keep the model's own calls"),
           command.add_flag("!--no-outline", options.outline, "Do not turn repeats into calls"),
           command.add_option("--outline-threshold", options.outline_threshold,
                              "What outlining must save; a product counts 1000 (default: 1)"),
           command
               .add_option_function<std::string>("--copies", set_copies, "Default: just-in-time")
               ->check(CLI::IsMember({"just-in-time", "on-enter-and-exit"})),
           command.add_flag("!--no-share", options.share_buffers, "Make every copy move bytes"),
       }) {
    option->group("Experimental");
  }
}

void add_job(CLI::App& command, JobFlags& job, const std::string& batch_size_help) {
  add_model(command, job.model);
  add_repeated(command, "--data", job.data, "[NAME=]FILE",
               "Arrays named as the inputs are: npz, npy or safetensors");
  command.add_option("--batch-size", job.batch_size, batch_size_help)->check(at_least(1));
  command.add_option("--memory", job.memory, "Refuse a plan that needs more, such as 512MiB")
      ->type_name("SIZE");
  command.add_option("--threads", job.threads, "Default: all cores")->check(at_least(0));
  command.add_option("--max-trips", job.max_trips, "A bound for loops whose trips are not fixed")
      ->check(at_least(0));
  add_compiler_options(command, job.experimental);
}

void add_fetch(CLI::App& command, JobFlags& job) {
  add_repeated(command, "--fetch", job.fetch, "TENSOR", "Also return this tensor");
}

void add_loss(CLI::App& command, LossFlags& loss) {
  command.add_option("--loss", loss.name, "cross-entropy, mse or a scalar tensor (default: loss)");
  command.add_option("--logits", loss.logits, "cross-entropy: the scores (default: the output)");
  command.add_option("--labels", loss.labels, "cross-entropy: the classes (default: labels)");
  command.add_option("--ignore-index", loss.ignore_index,
                     "cross-entropy: a label that does not count (default: -100)");
  command.add_option("--class-axis", loss.class_axis,
                     "cross-entropy: the axis of the classes (default: -1)");
  command.add_option("--prediction", loss.prediction, "mse: the estimate (default: the output)");
  command.add_option("--target", loss.target, "mse: the truth (default: target)");
}

void add_optimizer(CLI::App& command, OptimizerFlags& optimizer) {
  command.add_option("--optimizer", optimizer.name, "Default: adamw; settings as in torch.optim")
      ->check(CLI::IsMember({"sgd", "adam", "adamw"}));
  command.add_option("--lr", optimizer.lr, "The learning rate (default: 0.001)");
  command.add_option("--weight-decay", optimizer.weight_decay, "Default: 0.01 for adamw, else 0");
  command.add_option("--momentum", optimizer.momentum, "sgd (default: 0)");
  command.add_option("--dampening", optimizer.dampening, "sgd (default: 0)");
  command.add_flag_callback(
      "--nesterov", [&] { optimizer.nesterov = true; }, "sgd: use Nesterov momentum");
  command
      .add_option_function<std::array<double, 2>>(
          "--betas", [&](const std::array<double, 2>& betas) { optimizer.betas = betas; },
          "adam and adamw (default: 0.9,0.999)")
      ->delimiter(',')
      ->type_name("B1,B2");
  command.add_option("--eps", optimizer.eps, "adam and adamw (default: 1e-8)");
}

/// The flags that are added after this call also belong to the training group.
void add_training(CLI::App& command, TrainingFlags& training) {
  command.option_defaults()->group(training_group);
  add_loss(command, training.loss);
  add_optimizer(command, training.optimizer);
  add_repeated(command, "--train", training.train, "GLOB", "Train exactly these initializers");
  add_repeated(command, "--freeze", training.freeze, "GLOB", "Do not train these initializers");
  command.add_option("--mode", training.mode, "For BatchNormalization (default: as exported)")
      ->check(CLI::IsMember({"train", "eval"}));
}

bool has_training_flag(const CLI::App& command) {
  const auto given = [](const CLI::Option* option) {
    return option->get_group() == training_group && option->count() > 0;
  };
  return !command.get_options(given).empty();
}

/// Declares the commands, each of which runs as soon as its flags have been parsed.
class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "taut " + std::string(version()));
    app_.require_subcommand(0, 1);
    add_inspect();
    add_plan();
    add_train();
    add_run();
  }

  void execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& help_or_version) {
      app_.exit(help_or_version);
      return;
    } catch (const CLI::ParseError& error) {
      throw UsageError(error.what());
    }
    if (app_.get_subcommands().empty()) {
      throw UsageError("a command is needed: inspect, plan, train or run");
    }
  }

 private:
  CLI::App& add_command(const std::string& name, const std::string& help) {
    CLI::App& command = *app_.add_subcommand(name, help);
    command.add_flag("--json", json_, "Write the result as JSON");
    return command;
  }

  const Report& report() const { return json_ ? json_report : text_report; }

  void add_inspect() {
    CLI::App& command = add_command("inspect", "List inputs, outputs, parameters and ops");
    add_model(command, inspected_model_);
    command.callback([this] { report().inspection(inspect(inspected_model_)); });
  }

  void add_plan() {
    CLI::App& command =
        add_command("plan", "Show the memory for inference or, with any training flag, a step");
    add_job(command, plan_.job, "Default: as for train or run");
    add_repeated(command, "--shape", plan_.shapes, "NAME=2,3", "An input's shape")
        ->excludes("--data");
    command.get_option("--batch-size")->needs("--data");
    add_fetch(command, plan_.job);
    command.add_flag("--schedule", plan_.schedule, "Also show the global schedule and the parts");
    add_repeated(command, "--tensor", plan_.tensors, "TENSOR",
                 "Also show who uses this tensor, and when it is live");
    add_training(command, plan_.training.emplace());
    command.callback([this, &command] {
      if (!has_training_flag(command)) plan_.training.reset();
      plan_command(plan_, report());
    });
  }

  void add_train() {
    CLI::App& command = add_command("train", "Train a model and write the result");
    add_job(command, train_.job, "Default: the size that the model fixes, or 32");
    command.get_option("--data")->required();
    add_repeated(command, "--validation", train_.validation, "[NAME=]FILE",
                 "Data to evaluate after each epoch");
    command.add_option("-o,--output", train_.output, "Where to write the trained model")
        ->type_name("FILE");
    add_training(command, train_.training);
    command.add_option("--epochs", train_.epochs, "Default: 1")->check(at_least(1));
    command.add_flag("--no-shuffle", train_.no_shuffle, "Take the samples in their own order");
    command.add_option("--seed", train_.seed, "Keys the order of the samples")->check(at_least(0));
    command.callback([this] { train_command(train_, report()); });
  }

  void add_run() {
    CLI::App& command = add_command("run", "Run a model in evaluation mode");
    add_job(command, run_.job, "Default: all the data at once");
    add_fetch(command, run_.job);
    command.add_option("-o,--output", run_.output, "Where to write: npz, npy or safetensors")
        ->type_name("FILE");
    command.callback([this] { run_command(run_, report()); });
  }

  CLI::App app_{"Trains ONNX models on the CPU.", "taut"};
  bool json_ = false;
  std::string inspected_model_;
  PlanFlags plan_;
  TrainFlags train_;
  RunFlags run_;
};

}  // namespace
}  // namespace taut::cli

int main(int argc, char** argv) {
  using namespace taut::cli;
  try {
    CommandLine().execute(argc, argv);
    if (std::fflush(stdout) != 0) throw taut::Error("cannot write to standard output");
    return done;
  } catch (const UsageError& error) {
    std::cerr << "error: " << error.what() << "\n  hint: --help lists the flags.\n";
    return wrong_usage;
  } catch (const taut::BudgetError& error) {
    std::cerr << "error: " << error.what() << '\n';
    return over_budget;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return failed;
  }
}
