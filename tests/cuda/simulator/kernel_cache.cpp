#include "cuda/simulator/kernel_cache.hpp"

#include <dlfcn.h>
#include <nvrtc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "base/errors.hpp"
#include "base/mapped_file.hpp"
#include "cuda/nvidia/compiler.hpp"

namespace taut::cuda {
namespace {

using Path = std::filesystem::path;

std::string hash_of(const std::string& text) {
  return fmt::format("{:016x}", std::hash<std::string>()(text));
}

/// Unless the file exists, calls make(another path) and renames that, since processes share it.
void make_once(const Path& path, const std::function<void(const Path&)>& make) {
  if (exists(path)) return;
  const Path own = fmt::format("{}.{}", path.string(), ::gettid());
  make(own);
  rename(own, path);
}

void write_once(const Path& path, std::string_view text) {
  make_once(path, [&](const Path& own) { std::ofstream(own, std::ios::binary) << text; });
}

/// Returns a folder with the headers, which is another one whenever any of them has changed.
Path folder_for(std::span<const Header> headers) {
  std::map<std::string, std::string> texts;
  for (const Header& header : headers) texts[header.name] = header.text;
  int major = 0, minor = 0;
  nvrtcVersion(&major, &minor);
  std::string all = fmt::format("{}.{}", major, minor) + texts["intrinsics.cuh"];
  for (const std::string name : {"intrinsics.cuh", "machine.hpp"})
    texts[name] = MappedFile(SIMULATOR_FOLDER "/" + name).bytes();
  for (const auto& [name, text] : texts) all += name + text;
  const char* const cache = std::getenv("XDG_CACHE_HOME");
  const Path folder =
      (cache ? Path(cache) : Path(std::getenv("HOME")) / ".cache") / "taut/cuda" / hash_of(all);
  create_directories(folder);
  for (const auto& [name, text] : texts) write_once(folder / name, text);
  return folder;
}

void compile_for_host(const Source& source, const Path& stem, const Path& library) {
  const Path file = stem.string() + ".cpp";
  write_once(file, fmt::format("{}extern \"C\" [[gnu::visibility(\"default\")]] void "
                               "run_thread(SimulatedMachine* own, const Arguments* a) {{\n"
                               "  machine = own;\n  {}(*a);\n}}\n",
                               source.text, source.name));
  // A GPU traps on a misaligned access too, and the other faults would give wrong results there.
  const char* const command[] = {
      HOST_COMPILER,
      "-std=c++20",
      "-shared",
      "-fPIC",
      "-fvisibility=hidden",
      "-nostdlib",
      "-pipe",
      "-w",
      "-fno-exceptions",
      "-fno-threadsafe-statics",
      "-ffp-contract=off",
      "-fsanitize=alignment,bounds,integer-divide-by-zero,shift,signed-integer-overflow",
      "-fsanitize-undefined-trap-on-error",
      file.c_str(),
      "-o",
      library.c_str(),
      nullptr};
  pid_t child = 0;
  int status = ::posix_spawn(&child, command[0], nullptr, nullptr,
                             const_cast<char* const*>(command), environ);
  if (status == 0) ::waitpid(child, &status, 0);
  require<Error>(status == 0, "cannot compile {} for the host", file.string());
}

}  // namespace

std::vector<HostKernel> compile_kernels(std::span<const Source* const> sources,
                                        std::span<const Header> headers, bool for_host) {
  static const Path folder = folder_for(headers);
  const auto stem_of = [&](const Source& source) {
    return (folder / (source.name + "-" + hash_of(source.text))).string();
  };
  std::map<std::string, std::function<void(const Path&)>> makers;
  for (const Source* source : sources) {
    const std::string stem = stem_of(*source);
    makers[stem + ".cubin"] = [=](const Path& to) {
      const std::string code = compile_to_cubin(*source, headers, simulated_capability);
      std::ofstream(to, std::ios::binary) << code;
    };
    if (for_host)
      makers[stem + ".so"] = [=](const Path& to) { compile_for_host(*source, stem, to); };
  }
  std::erase_if(makers, [](const auto& each) { return exists(Path(each.first)); });
  for_each_in_parallel(makers.size(),
                       [&](size_t i) { std::apply(make_once, *std::next(makers.begin(), i)); });

  std::vector<HostKernel> kernels(sources.size());
  for (size_t i = 0; for_host && i < sources.size(); ++i) {
    void* const library = ::dlopen((stem_of(*sources[i]) + ".so").c_str(), RTLD_NOW);
    if (!library) fail<Error>("{}", ::dlerror());
    kernels[i] = reinterpret_cast<HostKernel>(::dlsym(library, "run_thread"));
  }
  return kernels;
}

}  // namespace taut::cuda
