// The commands of `taut`, and its exit status.

#include <CLI/CLI.hpp>
#include <cstdio>
#include <iostream>

#include "commands.hpp"
#include "option_flags.hpp"
#include "taut/taut.hpp"
#include "words.hpp"

namespace taut::cli {
namespace {

enum ExitStatus : uint8_t { done = 0, failed = 1, wrong_usage = 2, over_budget = 3 };

void add_model(CLI::App& command, ModelFlags& model) {
  command.add_option("model", model.path, "An ONNX file, or a model's folder")
      ->required()
      ->type_name("PATH");
  command.add_option("--variant", model.variant, "Which of a folder's ONNX files, such as q4")
      ->type_name("NAME");
}

CLI::Validator at_least(uint64_t minimum) {
  const auto check = [minimum](const std::string& text) -> std::string {
    if (parse_number<uint64_t>(text) >= minimum) return "";
    return "needs a whole number of at least " + std::to_string(minimum) + ", not " + text;
  };
  return {check, ""};
}

/// Such a flag takes one value each time it is given, so that it never swallows the model's path.
CLI::Option* add_repeated(CLI::App& command, const std::string& flag,
                          std::vector<std::string>& values, const std::string& type,
                          const std::string& help) {
  return command.add_option(flag, values, help)->allow_extra_args(false)->type_name(type);
}

/// Declares the flags of a table. The parser stores their values in `given`. If there are any
/// `sections`, it declares only their flags.
template <class Options>
void add_table(CLI::App& command, GivenFlags& given,
               const std::vector<std::string>& sections = {}) {
  for (const OptionFlag& flag : list_flags<Options>()) {
    if (!sections.empty() && std::ranges::count(sections, flag.section) == 0) continue;
    const std::string& name = flag.name;
    const auto set = [&given, name](int64_t votes) {
      given[name] = {votes > 0 ? "true" : "false"};
    };
    const auto add = [&given, name](const CLI::results_t& texts) {
      return given[name] = texts, true;
    };
    CLI::Option* option =
        flag.value.empty()
            ? command.add_flag_function("--" + name + ",!--no-" + name, set, flag.help)
            : command.add_option("--" + name, add, flag.help)->type_name(flag.value);
    option->group(flag.section);
    if (flag.is_repeatable) option->take_all();
    if (flag.value.empty()) option->take_last();
  }
}

/// Shows a switch and its negation without the parser's marks, and moves the common flags to the
/// top.
class HelpFormat : public CLI::Formatter {
 public:
  static inline const std::string top = "Common flags";

  std::string make_option_name(const CLI::Option* option, bool is_positional) const override {
    const std::vector<std::string>& names = option->get_lnames();
    const bool is_negatable = names.size() == 2 && names[1] == "no-" + names[0];
    return is_negatable ? "--" + names[0] + ",--" + names[1]
                        : Formatter::make_option_name(option, is_positional);
  }

  static void put_on_top(CLI::App& command) {
    for (const char* name : {"--help", "--data", "--validation", "--output", "--loss", "--lr",
                             "--optimizer", "--epochs", "--batch-size", "--lora-rank", "--memory",
                             "--offload", "--precision", "--resume", "--config", "--shape"}) {
      if (CLI::Option* option = command.get_option_no_throw(name)) option->group(top);
    }
  }
};

template <class Options>
void add_job(CLI::App& command, JobFlags& job, const std::vector<std::string>& sections = {}) {
  add_model(command, job.model);
  add_repeated(command, "--data", job.data, "[NAME=]FILE",
               "Rows (jsonl, csv, tsv), or arrays named as the inputs are (npz, npy, safetensors)");
  const std::string rows = "Rows of data";
  command.add_option("--text-column", job.text_column, "Default: the model's record, or text")
      ->type_name("NAME")
      ->group(rows);
  command.add_option("--label-column", job.label_column, "Default: the model's record, or label")
      ->type_name("NAME")
      ->group(rows);
  command
      .add_option("--max-length", job.max_length,
                  "Cut texts to so many tokens; by default the model's limit")
      ->check(at_least(1))
      ->group(rows);
  // This is only for the help, since take_config has taken it out.
  command.add_option("--config")
      ->description("Flags or the C API's options as a JSON object; typed flags override it")
      ->type_name("FILE");
  add_table<Options>(command, job.given, sections);
}

void add_loss_flags(CLI::App& command, JobFlags& job) {
  command
      .add_flag("--probabilities", job.probabilities,
                "The scores are probabilities, though not from a sigmoid\nFor binary-cross-entropy")
      ->group("Loss");
  command.add_option("--log-probs", job.log_probs, "Scores that need no log-softmax\nFor ctc")
      ->type_name("TENSOR")
      ->excludes("--logits")
      ->group("Loss");
}

void add_training(CLI::App& command, JobFlags& job) {
  add_job<TrainerOptions>(command, job);
  command.get_option("--clip-group")->excludes("--clip-norm");
  command.add_flag("--weights-only", job.weights_only, "Start afresh from a checkpoint's weights")
      ->group("What is trained");
  add_loss_flags(command, job);
}

void add_files(CLI::App& command, TrainFlags& train) {
  command.option_defaults()->group("Files");
  const auto add_file = [&](const char* flag, std::optional<std::string>& path, const char* help) {
    return command.add_option(flag, path, help)->type_name("FILE");
  };
  add_file("-o,--output", train.output, "Where to write the trained model: a file, or FOLDER/");
  command
      .add_flag("--resume", train.resume,
                "Go on from --checkpoint or NAME.checkpoint.onnx, if it exists")
      ->excludes("--weights-only");
  add_file("--load-weights", train.load_weights, "Start from these: safetensors or npz");
  command.add_flag("--partial-weights", train.partial_weights, "Let that file lack some")
      ->needs("--load-weights");
  add_file("--save-weights", train.save_weights, "Also write the weights: safetensors or npz");
  add_file("--save-adapters", train.save_adapters,
           "Write what LoRA trained: safetensors, npz, or FOLDER/ for PEFT");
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
  void execute(std::vector<std::string> words) {
    app_.formatter(std::make_shared<HelpFormat>());
    app_.set_version_flag("--version", "taut " + std::string(version()));
    app_.require_subcommand(0, 1);
    add_commands(words.empty() ? "" : words.front());
    const Config config = take_config(words, [&](const std::string& name) {
      return command_ && command_->get_option_no_throw(name);
    });
    plan_.job.config = train_.job.config = evaluate_.job.config = run_.job.config =
        generate_.job.config = config;
    const std::string source = config.path ? "\n  Some flags come from " + *config.path + "." : "";
    std::ranges::reverse(words);  // CLI11 takes them from the back.
    try {
      app_.parse(words);
    } catch (const CLI::Success& help_or_version) {
      app_.exit(help_or_version);
      return;
    } catch (const CLI::ParseError& error) {
      throw UsageError(error.what() + source);
    } catch (const UsageError& error) {
      throw UsageError(error.what() + source);
    }
    if (app_.get_subcommands().empty()) {
      throw UsageError(
          "a command is needed: inspect, plan, train, evaluate, run, generate, export or decode");
    }
  }

 private:
  /// Only the chosen command gets its flags, and the examples with which its help starts.
  void add_commands(const std::string& chosen) {
    const auto add = [&](const std::string& name, std::string help,
                         void (CommandLine::*declare)(CLI::App&),
                         const std::vector<std::string>& examples) {
      CLI::App& command = *app_.add_subcommand(name, help);
      if (name != chosen) return;
      help += "\n\nExamples:\n";
      for (const std::string& example : examples) help += "  taut " + name + " " + example + "\n";
      command_ = command.description(help);
      command.add_flag("--json", json_, "Write the result as JSON")->group(HelpFormat::top);
      (this->*declare)(command);
      HelpFormat::put_on_top(command);
    };
    add("inspect", "List inputs, outputs, parameters and ops", &CommandLine::add_inspect,
        {"model.onnx"});
    add("plan", "Show the memory for inference or, with any training flag, a step",
        &CommandLine::add_plan,
        {"model.onnx --shape input_ids=8,512",
         "model.onnx --data train.npz --batch-size 8 --loss cross-entropy"});
    add("train", "Train a model and write the result", &CommandLine::add_train,
        {"SmolLM2/ --data chats.jsonl --lora-rank 8 --memory 400MiB -o tuned/",
         "MiniLM/ --data reviews.csv --validation-split 0.1 -o classifier/",
         "model.onnx --data train.npz --loss cross-entropy --lr 1e-4 --epochs 3 -o tuned.onnx",
         "gpt2.onnx --data text.npz --loss cross-entropy --shift --lora-rank 8 --memory 512MiB "
         "--resume -o tuned.onnx"});
    add("evaluate", "Measure a model's loss and metrics on data", &CommandLine::add_evaluate,
        {"classifier/ --data held_out.csv", "tuned.onnx --data held_out.npz --loss cross-entropy"});
    add("run", "Run a model in evaluation mode", &CommandLine::add_run,
        {"classifier/ --data new.csv -o predictions.csv",
         "tuned.onnx --data new.npz --batch-size 8 -o outputs.npz"});
    add("generate", "Write text with a language model", &CommandLine::add_generate,
        {"tuned/ --chat --prompt \"Hello\" --max-tokens 64 --temperature 0"});
    add("export", "Merge adapters or convert a model, without training", &CommandLine::add_export,
        {"SmolLM2/ --load-adapters adapters/ -o merged/", "SmolLM2/ -o smollm2.onnx"});
    add("decode", "Turn a CTC model's scores into text", &CommandLine::add_decode,
        {"scores.npy --vocab vocab.json --hotword Dashwood",
         "scores.npy --vocab vocab.json --language-model lm.arpa"});
  }

  const Report& report() const { return json_ ? json_report : text_report; }

  void add_inspect(CLI::App& command) {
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

  void add_plan(CLI::App& command) {
    add_training(command, plan_.job);
    command.add_option("--batch-size", plan_.batch_size, "By default as for train or run")
        ->check(at_least(1))
        ->needs("--data");
    add_repeated(command, "--shape", plan_.shapes, "NAME=2,3", "An input's shape")
        ->excludes("--data");
    command
        .add_option("--report", plan_.report, "Also write a page that shows where the memory goes")
        ->type_name("FILE");
    command.add_flag("--schedule", plan_.schedule, "Also show the global schedule and the parts");
    add_repeated(command, "--tensor", plan_.tensors, "TENSOR",
                 "Also show who uses this tensor, and when it is live");
    command.callback([this] { plan_command(plan_, report()); });
  }

  void add_train(CLI::App& command) {
    add_training(command, train_.job);
    add_table<FitOptions>(command, train_.job.given);
    command.get_option("--data")->required();
    add_repeated(command, "--validation", train_.validation, "[NAME=]FILE",
                 "Data to evaluate after each epoch");
    add_files(command, train_);
    add_profile(command, train_.profile);
    command.callback([this] { train_command(train_, report()); });
  }

  void add_evaluate(CLI::App& command) {
    add_job<TrainerOptions>(command, evaluate_.job, {"The job", "Loss"});
    add_loss_flags(command, evaluate_.job);
    for (const char* unused : {"--fetch", "--mode"})
      command.remove_option(command.get_option(unused));
    command.get_option("--data")->required();
    command.add_option("--batch-size", evaluate_.batch_size, "By default as for train")
        ->check(at_least(1));
    command.callback([this] { evaluate_command(evaluate_, report()); });
  }

  void add_run(CLI::App& command) {
    add_job<PredictorOptions>(command, run_.job);
    command
        .add_option("--batch-size", run_.batch_size, "By default all arrays at once, or 16 rows")
        ->check(at_least(1));
    command
        .add_option("-o,--output", run_.output, "Where to write: csv, tsv, npz, npy or safetensors")
        ->type_name("FILE");
    add_profile(command, run_.profile);
    command.callback([this] { run_command(run_, report()); });
  }

  void add_generate(CLI::App& command) {
    command.add_option("--prompt", generate_.prompt, "The text to go on from, or the user's turn")
        ->required()
        ->type_name("TEXT")
        ->group(HelpFormat::top);
    command.add_flag("--chat", generate_.chat, "Answer, with the model's chat template")
        ->group(HelpFormat::top);
    command.add_option("--system", generate_.system, "The chat's instructions")
        ->type_name("TEXT")
        ->needs("--chat")
        ->group(HelpFormat::top);
    add_table<GenerationOptions>(command, generate_.job.given);
    add_job<PredictorOptions>(command, generate_.job);
    for (const char* name :
         {"--data", "--text-column", "--label-column", "--max-length", "--fetch", "--outputs"})
      command.remove_option(command.get_option(name));
    command.callback([this] { generate_command(generate_, json_); });
  }

  void add_export(CLI::App& command) {
    add_model(command, export_.model);
    command.add_option("-o,--output", export_.output, "Where to write: a file, or FOLDER/")
        ->required()
        ->type_name("PATH");
    command
        .add_option("--load-adapters", export_.options.adapters,
                    "Merge these adapters: a file, or PEFT's folder")
        ->type_name("PATH");
    add_repeated(command, "--outputs", export_.options.outputs, "TENSOR",
                 "Keep only what this tensor needs");
    command.remove_option(command.get_option("--json"));
    command.callback([this] { export_command(export_); });
  }

  void add_decode(CLI::App& command) {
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
                 .add_option("--language-model", decode_.language_model,
                             "An n-gram model of words, in the ARPA format")
                 ->type_name("FILE")
                 ->needs("--vocab"),
             command
                 .add_option("--language-weight", search.language_weight,
                             "The factor of its log-probabilities (default: 0.4)")
                 ->needs("--language-model"),
             command
                 .add_option("--word-bonus", search.word_bonus, "Added for each word (default: 0)")
                 ->needs("--language-model"),
             command
                 .add_option("--unknown-penalty", search.unknown_penalty,
                             "Taken off for each letter of an unknown word (default: 0.5)")
                 ->needs("--language-model"),
             command.add_option("--lexicon", decode_.lexicon, "The only words, one in each line")
                 ->type_name("FILE")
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
  CLI::App* command_ = nullptr;
  bool json_ = false;
  InspectFlags inspect_;
  PlanFlags plan_;
  TrainFlags train_;
  EvaluateFlags evaluate_;
  RunFlags run_;
  GenerateFlags generate_;
  ExportFlags export_;
  DecodeFlags decode_;
};

}  // namespace
}  // namespace taut::cli

int main(int argc, char** argv) {
  using namespace taut::cli;
  try {
    CommandLine().execute({argv + 1, argv + argc});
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
