#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "taut/model.hpp"
#include "taut/tensor.hpp"

namespace taut {

/// Reads every array of an npy, npz or safetensors file. The one array of an npy file is named
/// after the file: "x" for "data/x.npy".
Tensors load_tensors(const std::string& path);

/// Writes an npy (one tensor), npz or safetensors file, as the extension says. A file that is
/// already there is replaced only once the new one is whole.
void save_tensors(const std::string& path, const Tensors& tensors);

/// Writes any bytes as safely as Taut writes its own files.
void save_bytes(const std::string& path, std::string_view bytes);

/// Throws the Error that saving a model or tensors to `path` would, and leaves nothing behind. Call
/// it before a long job, which would otherwise learn only at its end that it cannot save.
void check_writable(const std::string& path);

/// Named arrays whose samples lie along axis 0. Files are read as rows are asked for, and never
/// held in memory. Rows are as they were when the file was opened, or reading is an InputError.
///
/// Samples may differ in length. An array "x" then holds them end to end along its axis 0, and
/// "x.lengths" beside it has the length of each. The set shows the two as one array "x", of the
/// shape [samples, longest, ...].
class Dataset {
 public:
  struct Padding {
    /// By default that of the array's longest sample.
    std::optional<int64_t> length;
    /// By default 0; but for an array called "labels", the -100 that losses ignore. A negative one
    /// makes an unsigned array i64.
    std::optional<double> value;
  };

  /// Implicit, so that arrays in memory can be passed wherever a data set is expected.
  Dataset(Tensors arrays);  // NOLINT(google-explicit-constructor)

  /// Opens an npy, npz or safetensors file, with its arrays named as by load_tensors.
  static Dataset open(const std::string& path);

  /// The arrays of both sets. A name that is in both is an InputError.
  Dataset merged(const Dataset& other) const;
  /// Only these arrays. A name that is missing is an InputError that lists the names there are.
  Dataset selected(const std::vector<std::string>& names) const;
  /// The same arrays, one of them under a new name.
  Dataset renamed(const std::string& from, const std::string& to) const;

  /// The shape of each whole array.
  Shapes shapes() const;
  /// The number of samples. Throws InputError if the arrays disagree or one has no axis.
  int64_t size() const;
  /// Those of each sample, for the arrays whose samples may differ in length.
  std::map<std::string, std::vector<int64_t>> lengths() const;
  /// What such arrays must be padded to, since a model with these inputs fixes their length, or
  /// that of an input whose samples are just as long. That is how an array that a loss adds gets
  /// one.
  std::map<std::string, int64_t> fixed_lengths(const std::vector<TensorInfo>& inputs) const;
  /// These samples of every array, in this order. Those with `lengths` are padded.
  Tensors rows(std::span<const int64_t> indices,
               const std::map<std::string, Padding>& padding = {}) const;
  /// Every array, whole, with the default padding.
  Tensors load() const;

 private:
  struct Arrays;
  explicit Dataset(std::shared_ptr<const Arrays> arrays);
  std::shared_ptr<const Arrays> arrays_;
};

/// Batches that the application makes itself.
struct BatchStream {
  /// Gives nothing once an epoch's batches are used up.
  using Next = std::function<std::optional<Tensors>()>;

  /// Called as each epoch starts.
  std::function<Next()> start;
  /// The batches in an epoch, if that is known. A schedule with no total_steps needs it.
  std::optional<int64_t> count;
  /// Whether it goes on from where an earlier `fit` left it, so that there is nothing to skip.
  bool continues = false;
};

}  // namespace taut
