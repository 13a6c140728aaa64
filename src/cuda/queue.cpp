#include "cuda/queue.hpp"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

namespace taut::cuda {
namespace {

// Graphs take memory on the device, so only those that ran last are kept.
constexpr int64_t most_recorded_kernels = 16'384;

std::byte* aligned_workspace(std::byte* start) {
  const auto address = std::bit_cast<int64_t>(start);
  return start + (round_up(address, Routine::workspace_alignment) - address);
}

}  // namespace

Queue::Queue(std::shared_ptr<Gpu> gpu)
    : gpu_(std::move(gpu)), status_(gpu_->allocate(sizeof(Status))) {
  clear_status();
}

void Queue::clear_status() {
  const Status clear;
  gpu_->transfer(&clear, status_.get(), sizeof clear);
}

void Queue::add(const std::shared_ptr<Launches>& launches, const Addresses& at) {
  kernels_.push_back(launches);
  key_.insert(key_.end(), {at.check, std::bit_cast<int64_t>(launches.get()),
                           std::bit_cast<int64_t>(at.scratch)});
  for (size_t i = 0; i < launches->operands; ++i)
    key_.push_back(std::bit_cast<int64_t>(at.operands[i]));
  for (size_t i = 0; i < launches->results; ++i)
    key_.push_back(std::bit_cast<int64_t>(at.results[i]));
}

void Queue::compile(const Kernels& kernels) {
  std::set<Launch*> waiting;
  for (const auto& kernel : kernels) {
    for (Launch& launch : kernel->all) {
      if (!launch.routine && !launch.function) waiting.insert(&launch);
    }
  }
  std::vector<const Source*> sources;
  for (const Launch* launch : waiting) sources.push_back(&launch->source);
  const std::vector<CompiledKernel> functions = gpu_->compile(sources, headers());
  for (auto function = functions.begin(); Launch* const launch : waiting)
    launch->function = *function++, launch->source = {};
}

void Queue::launch(const Kernels& kernels, const Key& key) {
  std::vector<std::byte*> pointers;
  Ints words;
  const int64_t* next = key.data();
  for (const auto& kernel : kernels) {
    const int64_t given = next[0], *const operands = next + 3,
                  *const results = operands + kernel->operands;
    auto* const scratch = std::bit_cast<std::byte*>(next[2]);
    std::byte* const workspace = aligned_workspace(scratch + kernel->workspace_offset);
    next = results + kernel->results;
    const auto start_of = [&](const Place& place) {
      if (place.kind == Place::Kind::scratch) return scratch;
      if (place.kind == Place::Kind::workspace) return workspace;
      return std::bit_cast<std::byte*>(
          (place.kind == Place::Kind::operand ? operands : results)[place.index]);
    };
    for (const Launch& each : kernel->all) {
      pointers.clear();
      for (const Place& place : each.places) pointers.push_back(start_of(place) + place.offset);
      if (each.is_copy && pointers[0] == pointers[1]) continue;
      if (each.routine) {
        each.routine->launch(pointers, workspace);
        continue;
      }
      words = {std::bit_cast<int64_t>(status_.get()), given};
      for (std::byte* const pointer : pointers) words.push_back(std::bit_cast<int64_t>(pointer));
      words.insert(words.end(), each.words.begin(), each.words.end());
      words.push_back(0);
      each.function(each.blocks, words);
    }
  }
}

void Queue::forget_old_recordings() {
  while (recorded_kernels_ > most_recorded_kernels && recordings_.size() > 1) {
    const auto oldest = std::ranges::min_element(
        recordings_, {}, [](const auto& each) { return each.second.last_use; });
    recorded_kernels_ -= std::ssize(oldest->second.kernels);
    recordings_.erase(oldest);
  }
}

void Queue::start() {
  if (kernels_.empty()) return;
  Kernels kernels = std::exchange(kernels_, {});
  Key key = std::exchange(key_, {});
  is_busy_ = true;
  if (const auto known = recordings_.find(key); known != recordings_.end()) {
    Recording& recording = known->second;
    recording.last_use = ++starts_;
    if (!recording.replay) recording.replay = gpu_->record([&] { launch(kernels, key); });
    return gpu_->run(recording.replay);
  }
  // The first run is not recorded: it may be the only one, and the libraries load their code in it.
  compile(kernels);
  gpu_->run([&] { launch(kernels, key); });
  recorded_kernels_ += std::ssize(kernels);
  recordings_.emplace(std::move(key), Recording{std::move(kernels), nullptr, ++starts_});
}

Status Queue::synchronize() {
  start();
  if (!std::exchange(is_busy_, false)) return {};
  const Status status = gpu_->wait(status_.get());
  if (status.check >= 0) clear_status();
  forget_old_recordings();
  return status;
}

}  // namespace taut::cuda
