#pragma once

// What the library does with the tables of options, beside the public read_options and
// options_to_json. `Options` is TrainerOptions, PredictorOptions or FitOptions.

#include <map>
#include <string>
#include <string_view>

#include "taut/options.hpp"

namespace taut {

/// Returns the options that a checkpoint stores, as JSON.
template <class Options>
std::string recipe_of(const Options& options);

/// Returns the defaults, changed by a checkpoint's recipe, which may be "". A file may come from
/// anywhere, so whatever it says of other options, such as a folder, is ignored.
template <class Options>
Options from_recipe(std::string_view recipe);

/// Gives each option of the recipe that still has its default the value that it has in `saved`.
template <class Options>
void fill_defaults(Options& options, const Options& saved);

/// Returns the options on which all ranks must agree, as texts by their subjects.
template <class Options>
std::map<std::string, std::string> shared_options(const Options& options);

/// Returns the options, or throws InputError if one is below the minimum of its row.
template <class Options>
Options validated(Options options);

}  // namespace taut
