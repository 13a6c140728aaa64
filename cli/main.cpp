// The commands of `taut`, and its exit status.

#include <cstdio>
#include <iostream>

#include "commands.hpp"
#include "config.hpp"
#include "declare.hpp"
#include "taut/taut.hpp"

namespace taut::cli {
namespace {

enum ExitStatus : uint8_t { done = 0, failed = 1, wrong_usage = 2, over_budget = 3 };

void add_model(CLI::App& command, std::string& path) {
  command.add_option("model", path, "An ONNX file")->required()->type_name("FILE");
}

void add_compiler_options(CLI::App& command, JobFlags& job) {
  experimental::CompilerOptions& options = job.experimental;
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
           add_repeated(command, "--serialize", job.serialize, "WEIGHT=[MODE,]FACTOR",
                        "Cut its products along output-channels (the default), input-channels or "
                        "reducing-dim"),
       }) {
    option->group("Experimental");
  }
}

void add_job(CLI::App& command, JobFlags& job, const std::string& batch_size_help) {
  add_model(command, job.model);
  add_repeated(command, "--data", job.data, "[NAME=]FILE",
               "Arrays named as the inputs are: npz, npy or safetensors");
  command.add_option("--batch-size", job.batch_size, batch_size_help)->check(at_least(1));
  command.add_option("--memory", job.memory, "Fit the job into this, such as 512MiB, or refuse it")
      ->type_name("SIZE");
  command.add_option("--offload", job.offload, "Keep what does not fit in this folder")
      ->type_name("DIR");
  command.add_option("--threads", job.threads, "Default: all cores")->check(at_least(0));
  command.add_option("--precision", job.precision, "Of products and convolutions (default: f32)")
      ->check(CLI::IsMember({"f32", "bf16", "f16"}));
  command.add_option("--seed", job.seed, "Keys random ops and the order of samples (default: 0)")
      ->check(at_least(0));
  add_repeated(command, "--fetch", job.fetch, "TENSOR", "Also return this tensor");
  // Only for the help, since with_config has taken it out.
  command.add_option("--config")
      ->description("Flags as a JSON object; typed ones override it")
      ->type_name("FILE");
  command.add_option("--max-trips", job.max_trips, "A bound for loops whose trips are not fixed")
      ->check(at_least(0));
  add_compiler_options(command, job);
}

void add_files(CLI::App& command, TrainFlags& train) {
  command.option_defaults()->group("Files");
  const auto add_file = [&](const char* flag, std::optional<std::string>& path, const char* help) {
    return command.add_option(flag, path, help)->type_name("FILE");
  };
  add_file("-o,--output", train.output, "Where to write the trained model");
  add_file("--checkpoint", train.checkpoint,
           "Where to save the run (default: NAME.checkpoint.onnx)");
  command.add_option("--checkpoint-every", train.checkpoint_every, "Save after this many steps")
      ->check(at_least(1));
  command
      .add_flag("--resume", train.resume,
                "Go on from the checkpoint and its recipe, if there is one")
      ->excludes("--weights-only");
  add_file("--load-weights", train.load_weights, "Start from these: safetensors or npz");
  command.add_flag("--partial-weights", train.partial_weights, "Let that file lack some")
      ->needs("--load-weights");
  add_file("--save-weights", train.save_weights, "Also write the weights: safetensors or npz");
  add_file("--load-adapters", train.load_adapters, "Start from these adapters");
  add_file("--save-adapters", train.save_adapters, "Write what LoRA trained: safetensors or npz");
  add_file("--best", train.best, "Write the model of the best epoch");
  add_file("--log", train.log, "Add a line of JSON for each step and each epoch");
  add_file("--report", train.report, "Write a page with the memory, the loss and the slowest ops");
  add_file("--results", train.results, "Write the steps' results: npz or safetensors");
  add_repeated(command, "--keep", train.keep, "NAME=HOW",
               "all (the default), final, sum, or every Nth")
      ->needs("--results");
  command.get_option("--fetch")->needs("--results");
}

void add_profile(CLI::App& command, ProfileFlags& flags) {
  command.add_flag("--profile", flags.is_printed, "Show where the time goes");
  command.add_option("--trace", flags.trace, "Write the last step's timeline, for Perfetto")
      ->type_name("FILE");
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
    add_decode();
  }

  void execute(int argc, char** argv) {
    Arguments arguments = with_config({argv + 1, argv + argc});
    plan_.job.config = train_.job.config = run_.job.config = arguments.config;
    std::ranges::reverse(arguments.words);  // CLI11 takes them from the back.
    try {
      app_.parse(arguments.words);
    } catch (const CLI::Success& help_or_version) {
      app_.exit(help_or_version);
      return;
    } catch (const CLI::ParseError& error) {
      if (!arguments.config) throw UsageError(error.what());
      throw UsageError(error.what() + ("\n  Some flags come from " + *arguments.config + "."));
    }
    if (app_.get_subcommands().empty()) {
      throw UsageError("a command is needed: inspect, plan, train, run or decode");
    }
  }

 private:
  /// The command's own help starts with the examples, which the list of commands leaves out.
  CLI::App& add_command(const std::string& name, const std::string& help,
                        const std::vector<std::string>& examples) {
    CLI::App& command = *app_.add_subcommand(name, help);
    std::string text = help + "\n\nExamples:\n";
    for (const std::string& example : examples) text += "  taut " + name + " " + example + "\n";
    command.preparse_callback([&command, text](size_t) { command.description(text); });
    command.add_flag("--json", json_, "Write the result as JSON");
    return command;
  }

  const Report& report() const { return json_ ? json_report : text_report; }

  void add_inspect() {
    CLI::App& command =
        add_command("inspect", "List inputs, outputs, parameters and ops", {"model.onnx"});
    add_model(command, inspect_.model);
    command
        .add_option("--tensor", inspect_.tensor,
                    "Instead, show this tensor's root weight, and who shares it")
        ->type_name("TENSOR");
    add_repeated(command, "--shape", inspect_.shapes, "NAME=2,3",
                 "An input's shape (default: 1 for each open size)")
        ->needs("--tensor");
    command.callback([this] { inspect_command(inspect_, report()); });
  }

  void add_plan() {
    CLI::App& command =
        add_command("plan", "Show the memory for inference or, with any training flag, a step",
                    {"model.onnx --shape input_ids=8,512",
                     "model.onnx --data train.npz --batch-size 8 --loss cross-entropy"});
    add_job(command, plan_.job, "Default: as for train or run");
    add_repeated(command, "--shape", plan_.shapes, "NAME=2,3", "An input's shape")
        ->excludes("--data");
    command.get_option("--batch-size")->needs("--data");
    command
        .add_option("--report", plan_.report, "Also write a page that shows where the memory goes")
        ->type_name("FILE");
    command.add_flag("--schedule", plan_.schedule, "Also show the global schedule and the parts");
    add_repeated(command, "--tensor", plan_.tensors, "TENSOR",
                 "Also show who uses this tensor, and when it is live");
    command.callback([this, flags = add_training(command, plan_.training.emplace())] {
      if (std::ranges::all_of(flags, &CLI::Option::empty)) plan_.training.reset();
      plan_command(plan_, report());
    });
  }

  void add_train() {
    CLI::App& command = add_command(
        "train", "Train a model and write the result",
        {"model.onnx --data train.npz --loss cross-entropy --lr 1e-4 --epochs 3 -o tuned.onnx",
         "gpt2.onnx --data text.npz --loss cross-entropy --shift --lora-rank 8 --memory 512MiB "
         "--resume -o tuned.onnx"});
    add_job(command, train_.job, "Default: what the model fixes, or 32, times --accumulate");
    command.get_option("--data")->required();
    add_repeated(command, "--validation", train_.validation, "[NAME=]FILE",
                 "Data to evaluate after each epoch");
    add_training(command, train_.training);
    command.add_option("--epochs", train_.epochs, "Default: 1")->check(at_least(1));
    command.add_flag_function(
        "--no-shuffle,!--shuffle", [this](int64_t votes) { train_.shuffle = votes <= 0; },
        "Take the samples in their own order");
    command
        .add_option("--patience", train_.patience,
                    "End after so many epochs with no better loss; 0 for never")
        ->check(at_least(0));
    command.add_option("--min-delta", train_.min_delta,
                       "By how much it must be better (default: 0)");
    command.add_option("--buckets", train_.buckets, "Pad samples to so many lengths (default: 4)")
        ->check(at_least(1));
    add_repeated(command, "--pad", train_.padding, "NAME=VALUE",
                 "What to pad an array with (default: 0, or an ignored label)");
    add_profile(command, train_.profile);
    add_files(command, train_);
    command.callback([this] { train_command(train_, report()); });
  }

  void add_run() {
    CLI::App& command = add_command("run", "Run a model in evaluation mode",
                                    {"tuned.onnx --data new.npz --batch-size 8 -o outputs.npz"});
    add_job(command, run_.job, "Default: all the data at once");
    command.add_option("-o,--output", run_.output, "Where to write: npz, npy or safetensors")
        ->type_name("FILE");
    add_profile(command, run_.profile);
    command.callback([this] { run_command(run_, report()); });
  }

  void add_decode() {
    CLI::App& command = add_command("decode", "Turn a CTC model's scores into text",
                                    {"scores.npy --vocab vocab.json --hotword Dashwood"});
    command
        .add_option("scores", decode_.scores,
                    "Log-probabilities or logits: npy, npz or safetensors")
        ->required()
        ->type_name("FILE");
    command.add_option("--vocab", decode_.vocabulary, "A vocab.json, or one token in each line")
        ->type_name("FILE");
    command.add_option("--lengths", decode_.lengths, "The frames of each sample")
        ->type_name("FILE");
    command
        .add_option("--blank", decode_.blank, "Default: the vocabulary's <blank> or <pad>, or 0")
        ->check(at_least(0));
    command.add_flag_function(
        "--batch-major,!--time-major", [this](int64_t votes) { decode_.batch_major = votes > 0; },
        "Which axis comes first (default: the longer is time)");
    CLI::Option* greedy =
        command.add_flag("--greedy", decode_.greedy, "Take each frame's best class");
    ctc::SearchOptions& search = decode_.search;
    for (CLI::Option* option : {
             command.add_option("--beam-width", search.beam_width, "Default: 100")
                 ->check(at_least(1)),
             command.add_option("--top-paths", search.top_paths, "Default: 1")->check(at_least(1)),
             add_repeated(command, "--hotword", decode_.hotwords, "WORDS[=BOOST]",
                          "Favour these words (default boost: 10)")
                 ->needs("--vocab"),
             command
                 .add_option("--max-labels", search.max_labels,
                             "Prune: labels to try in each frame")
                 ->check(at_least(1)),
             command.add_option("--label-margin", search.label_margin,
                                "Prune: labels this far below the best"),
             command.add_option("--beam-margin", search.beam_margin,
                                "Prune: prefixes this far below the best"),
             command.add_option("--threads", decode_.plan.threads, "Default: all cores")
                 ->check(at_least(0)),
         }) {
      option->excludes(greedy);
    }
    command.callback([this] { decode_command(decode_, report()); });
  }

  CLI::App app_{"Trains ONNX models on the CPU.", "taut"};
  bool json_ = false;
  InspectFlags inspect_;
  PlanFlags plan_;
  TrainFlags train_;
  RunFlags run_;
  DecodeFlags decode_;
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
  } catch (const std::bad_alloc&) {
    std::cerr << "error: out of memory\n  hint: --memory fits a job into less.\n";
    return failed;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return failed;
  }
}
