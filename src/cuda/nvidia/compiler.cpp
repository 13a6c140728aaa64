#include "cuda/nvidia/compiler.hpp"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <thread>

#include "base/errors.hpp"

namespace taut::cuda {
namespace {

void check(nvrtcResult result) {
  require<Error>(result == NVRTC_SUCCESS, "NVRTC has failed: {}", nvrtcGetErrorString(result));
}

std::string read(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, size_t*),
                 nvrtcResult (*get)(nvrtcProgram, char*)) {
  size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

}  // namespace

std::string compile_to_cubin(const Source& source, std::span<const Header> headers,
                             int capability) {
  std::vector<const char*> names, texts;
  for (const Header& header : headers) names.push_back(header.name), texts.push_back(header.text);
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.text.c_str(), (source.name + ".cu").c_str(),
                           static_cast<int>(headers.size()), texts.data(), names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                            nvrtcDestroyProgram);
  const std::string architecture = fmt::format("--gpu-architecture=sm_{}", capability);
  // Fused multiply-adds would make a value depend on the kernel that recomputes it.
  const std::array options = {architecture.c_str(), "--std=c++20",
                              "--device-as-default-execution-space", "--fmad=false"};
  if (nvrtcCompileProgram(program, options.size(), options.data()) != NVRTC_SUCCESS) {
    fail<Error>("NVRTC cannot compile the kernel {}:\n{}", source.name,
                read(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str());
  }
  return read(program, nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

void for_each_in_parallel(size_t count, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> threads(
      std::min<size_t>(count, std::max(std::thread::hardware_concurrency(), 1U)));
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      for (size_t i = next++; i < count; i = next++) work(i);
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace taut::cuda
