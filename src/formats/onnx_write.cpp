#include <unistd.h>

#include <limits>
#include <tuple>

#include "base/atomic_file.hpp"
#include "base/digest.hpp"
#include "base/errors.hpp"
#include "base/paths.hpp"
#include "formats/data_files.hpp"
#include "formats/manifest.hpp"
#include "formats/onnx.hpp"
#include "formats/onnx_encode.hpp"

namespace taut::onnx {
namespace {

using protobuf::Rope;

constexpr int64_t max_message_bytes = std::numeric_limits<int32_t>::max();

void stream(const Rope& bytes, AtomicFile& file) {
  for (const std::string_view piece : bytes.pieces()) file.append(piece);
}

/// Writes the large tensors to `data_path`, and then a model that names that.
void write_pair(const Model& model, const std::string& path, const std::string& data_path,
                const std::optional<Permissions>& data_permissions) {
  ExternalData external{.location = file_name_of(data_path)};
  const Rope message = encode_model(model, &external);
  require<UnsupportedError>(message.size() <= max_message_bytes,
                            "cannot write \"{}\": even without its weights, the model is over 2 GB",
                            path);
  AtomicFile file(path);
  stream(message, file);
  if (external.bytes.size() == 0) return file.commit();
  // It stays locked until the model names it, so no other save takes it for a leftover.
  AtomicFile data(data_path, data_permissions);
  stream(external.bytes, data);
  data.commit();
  file.commit();
}

/// Returns the model's permissions, but no wider than those of the data that is replaced.
std::optional<Permissions> permissions_for_data(const std::string& target) {
  std::optional<Permissions> own = Permissions::of(target);
  const std::optional<Permissions> old = Permissions::of(fixed_data_path(target));
  if (own && old) own->mode &= old->mode;
  return own;
}

/// Whether replacing the file of that name takes the weights from no other model.
bool may_take_fixed_name(const std::string& path, const std::string& target) {
  const std::string fixed = fixed_data_path(target), seen = beside(path, file_name_of(fixed));
  // Whoever opens the model through a link looks beside the link first.
  if (exists(seen) && !is_same_file(seen, fixed)) return false;
  return !exists(fixed) || !is_named_by_a_model(fixed, target);
}

void write_with_data(const Model& model, const std::string& path) {
  const std::string target = written_path(path);
  const std::string fresh = fresh_data_path(target), fixed = fixed_data_path(target);
  const std::optional<Permissions> permissions = permissions_for_data(target);
  // A checkpoint's data always has a fresh name, so that a copy of the checkpoint stays whole.
  if (read_manifest(model)) return write_pair(model, path, fresh, permissions);

  // Saves to one path hold a lock, or one's graph could end up with the other's data.
  const auto key = static_cast<uint64_t>(Digest().add(file_name_of(target)).value());
  const TemporaryFile lock(target, fmt::format("{:012x}", key >> 16), 0666);
  if (!may_take_fixed_name(path, target)) return write_pair(model, path, fresh, permissions);
  // Two files cannot be replaced at once, so a first pair frees the fixed name. A hard link would
  // spare writing the data twice, but the onnx package refuses a data file that has two names.
  if (exists(target) && exists(fixed)) {
    write_pair(model, path, fresh, permissions);
    if (link_target(fixed) == fixed) ::unlink(fixed.c_str());
  }
  write_pair(model, path, fixed, permissions);
  // If `path` is a link from another folder, other tools look for the data there.
  const std::string seen = beside(path, file_name_of(fixed));
  if (exists(fixed) && !exists(seen))
    std::ignore = ::symlink(real_path(fixed).c_str(), seen.c_str());
}

void replace_model(const Model& model, const std::string& path) {
  const Rope message = encode_model(model);
  if (model.has_external_data || message.size() > max_message_bytes)
    return write_with_data(model, path);
  AtomicFile file(path);
  stream(message, file);
  file.commit();
}

}  // namespace

void write_model(const Model& model, const std::string& path) {
  // What a killed save has left may take the room that this one needs.
  const std::string target = written_path(path);
  remove_unnamed_data(target);
  try {
    replace_model(model, path);
  } catch (const Error&) {
    remove_unnamed_data(target);
    throw;
  }
  remove_unnamed_data(target);
}

std::string serialize_model(const Model& model) {
  const Rope message = encode_model(model);
  require<UnsupportedError>(message.size() <= max_message_bytes,
                            "the model takes {} bytes, but one ONNX message cannot pass 2 GB\n"
                            "  hint: save it to a file, which can have external data.",
                            message.size());
  return message.flatten();
}

}  // namespace taut::onnx
