#include "support/deferred_backend.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "backend/host_access.hpp"
#include "cpu/backend.hpp"
#include "ops/ctc.hpp"
#include "ops/custom.hpp"

namespace taut {
namespace {

/// This is no exception, which a test might take for the error that it expects.
void require_contract(bool is_kept, std::string_view breach) {
  if (is_kept) return;
  fmt::print(stderr, "the back end's contract is broken: {}\n", breach);
  std::abort();
}

}  // namespace

DeferredBackend::DeferredBackend() : cpu_(make_cpu_backend(1)) {}

DeviceMemory DeferredBackend::allocate(int64_t bytes) {
  // With one byte more, the address of the end cannot be the start of another allocation.
  void* const pages = ::mmap(nullptr, bytes + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::runtime_error("cannot reserve addresses");
  auto* const start = static_cast<std::byte*>(pages);
  const std::scoped_lock lock(mutex_);
  allocations_[start] = {cpu_->allocate(bytes), bytes};
  return {start, [this, bytes](std::byte* own) {
            require_contract(queue_.empty(), "memory was freed while work was queued");
            const std::scoped_lock freeing(mutex_);
            allocations_.erase(own);
            ::munmap(own, bytes + 1);
          }};
}

std::byte* DeferredBackend::translate(const std::byte* device, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto next = allocations_.upper_bound(device);
  require_contract(next != allocations_.begin(), "an address is not the device's");
  const auto& [start, allocation] = *std::prev(next);
  require_contract(device - start + bytes <= allocation.bytes, "an address is not the device's");
  return allocation.real.get() + (device - start);
}

void DeferredBackend::transfer(const void* from, void* to, int64_t bytes) {
  std::copy_n(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to));
  const std::scoped_lock lock(mutex_);
  largest_transfer = std::max(largest_transfer, bytes);
}

void DeferredBackend::upload(const void* host, std::byte* device, int64_t bytes) {
  transfer(host, translate(device, bytes), bytes);
}

void DeferredBackend::download(const std::byte* device, void* host, int64_t bytes) {
  transfer(translate(device, bytes), host, bytes);
}

void DeferredBackend::launch(const Kernel& kernel, const Addresses& at) {
  require_contract(!kernel.runs_on_host, "a host kernel was launched");
  std::vector<std::byte*> operands, results;
  for (size_t i = 0; i < kernel.operand_strides.size(); ++i)
    operands.push_back(translate(at.operands[i]));
  for (size_t i = 0; i < kernel.result_strides.size(); ++i)
    results.push_back(translate(at.results[i]));
  std::byte* const scratch =
      kernel.scratch_bytes > 0 ? translate(at.scratch, kernel.scratch_bytes) : nullptr;
  queue_.emplace_back([=, this, &kernel, check = at.check] {
    cpu_->launch(kernel, {operands.data(), results.data(), scratch, check});
  });
  has_queued_kernel_ = true;
  packed_launches += kernel.packing.has_value();
}

void DeferredBackend::copy(const std::byte* from, std::byte* to, int64_t bytes) {
  queue_.emplace_back(
      [=, this] { cpu_->copy(translate(from, bytes), translate(to, bytes), bytes); });
}

void DeferredBackend::fill(std::byte* to, int64_t bytes, int64_t pattern) {
  queue_.emplace_back([=, this] { cpu_->fill(translate(to, bytes), bytes, pattern); });
}

Status DeferredBackend::synchronize() {
  waits += std::exchange(has_queued_kernel_, false);
  longest_queue = std::max(longest_queue, std::ssize(queue_));
  try {
    cpu_->execute([&] {
      for (const std::function<void()>& work : std::exchange(queue_, {})) work();
    });
  } catch (const std::exception&) {
    require_contract(false, "a kernel has thrown");
  }
  return cpu_->synchronize();
}

Kernel DeferredBackend::kernel_for(const Node& node, const std::vector<Ints>& strides,
                                   bool may_pack, int64_t scratch_limit) {
  Kernel kernel = cpu_->kernel_for(node, strides, may_pack, scratch_limit);
  const bool may_throw = node.op.as<CustomCall>() || node.op.as<CheckTargets>();
  if (kernel.runs_on_host && (falls_back || may_throw)) return reference_kernel(node, *this);
  kernel.runs_on_host = false;
  return kernel;
}

}  // namespace taut
