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

/// Writes bytes to a file, and replaces an existing file only once the new one is whole.
void save_bytes(const std::string& path, std::string_view bytes);

/// Throws the Error that saving a model or tensors to `path` would, and leaves nothing behind. Call
/// it before a long job, which would otherwise learn only at its end that it cannot save.
/// With `may_be_folder`, a path that ends in a slash is a folder, as for an export.
void check_writable(const std::string& path, bool may_be_folder = false);

/// A set of named arrays whose samples lie along axis 0. Files are read as rows are asked for, and
/// are never held in memory. Reading a row that has changed since opening throws InputError.
///
/// Samples may differ in length (ragged data). An array "x" then holds them end to end along its
/// axis 0, and an array "x.lengths" has the length of each. The data set presents the two as one
/// array "x" of the shape [samples, longest, ...].
class Dataset {
 public:
  struct Padding {
    /// The length to pad to. The default is the length of the array's longest sample.
    std::optional<int64_t> length;
    /// The value to pad with. The default is 0, or for an array called "labels" the -100 that
    /// losses ignore. A negative value turns an unsigned array into i64.
    std::optional<double> value;
  };

  /// This is implicit, so that arrays in memory can be passed wherever a data set is expected.
  Dataset(Tensors arrays);  // NOLINT(google-explicit-constructor)

  /// Opens an npy, npz or safetensors file, with its arrays named as by load_tensors.
  static Dataset open(const std::string& path);

  /// Returns a set with the arrays of both. Throws InputError if a name is in both.
  Dataset merged(const Dataset& other) const;
  /// Returns a set with only these arrays. Throws InputError, with the names, if one is missing.
  Dataset selected(const std::vector<std::string>& names) const;
  /// Returns the same arrays, with `from` renamed to `to`.
  Dataset renamed(const std::string& from, const std::string& to) const;

  /// Returns the shape of each whole array.
  Shapes shapes() const;
  /// Returns the number of samples. Throws InputError if the arrays disagree or one has no axis.
  int64_t size() const;
  /// Returns the length of each sample, for each ragged array.
  std::map<std::string, std::vector<int64_t>> lengths() const;
  /// Passes the same lengths to `visit` one sample after another, and so needs no memory for all of
  /// them. It is not called if no array is ragged.
  void visit_lengths(const std::function<void(const std::map<std::string, int64_t>&)>& visit) const;
  /// Returns the lengths to which a model with these inputs needs ragged arrays padded. An array
  /// that is no input, such as labels, takes the length of an input whose samples are as long.
  std::map<std::string, int64_t> fixed_lengths(const std::vector<TensorInfo>& inputs) const;
  /// Returns these samples of every array, in this order. Ragged arrays are padded.
  Tensors rows(std::span<const int64_t> indices,
               const std::map<std::string, Padding>& padding = {}) const;
  /// Reads every array into memory, with the default padding.
  Tensors load() const;

 private:
  struct Arrays;
  explicit Dataset(std::shared_ptr<const Arrays> arrays);
  std::shared_ptr<const Arrays> arrays_;
};

/// A source of batches that the application makes itself.
struct BatchStream {
  /// Returns the next batch, or nothing at the end of the epoch.
  using Next = std::function<std::optional<Tensors>()>;

  /// Is called at the start of each epoch, and returns the function that yields its batches.
  std::function<Next()> start;
  /// The number of batches in an epoch, if known. A schedule with no total_steps needs it.
  std::optional<int64_t> count;
  /// Whether the stream resumes where an earlier `fit` left it, so that no batches are skipped.
  bool continues = false;
};

}  // namespace taut
