// Reads an ONNX file and its records. What was read must be written, and read again as the same.

#include "base/errors.hpp"
#include "formats/manifest.hpp"
#include "formats/onnx.hpp"
#include "fuzz/fuzzer.hpp"
#include "support/files.hpp"

namespace taut {

void fuzz(std::string_view bytes) {
  static const TempFolder folder;
  [[maybe_unused]] static const std::string data = folder.write("data.bin", std::string(4096, 1));
  onnx::Model model;
  if (!is_accepted([&] { model = onnx::read_model(folder.write("model.onnx", bytes)); })) return;

  is_accepted([&] { onnx::fed_inputs(model); });
  is_accepted([&] { read_module_record(model); });
  std::optional<Manifest> manifest;
  is_accepted([&] { manifest = read_manifest(model); });
  if (manifest) {
    remove_manifest(model);
    add_manifest(model, *manifest);
    ensure(read_manifest(model)->roles == manifest->roles, "the manifest changed");
  }

  const std::string written = onnx::serialize_model(model);
  ensure(onnx::serialize_model(onnx::parse_model(written)) == written, "the model changed");
}

}  // namespace taut
