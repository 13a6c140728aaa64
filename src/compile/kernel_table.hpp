#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "backend/backend.hpp"

namespace taut {

/// The kernels of one program, and the ways in which they are called. Equal calls get equal codes,
/// which is what lets the outliner see that two layers are the same.
class KernelTable {
 public:
  /// Without `reuse`, every node gets a kernel of its own.
  KernelTable(Backend& backend, bool reuse, int64_t scratch_limit = INT64_MAX)
      : backend_(backend), reuse_(reuse), scratch_limit_(scratch_limit) {}

  /// One address of a call.
  struct Argument {
    enum class Source : uint8_t { operand, result, constants };

    Source source = Source::constants;
    /// Its position among the op's operands or results.
    int index = 0;
    int64_t offset = 0;
    auto operator<=>(const Argument&) const = default;
  };

  struct Invocation {
    int kernel = 0;
    /// The kernel's operands, its results and its scratch.
    std::vector<Argument> arguments;
    auto operator<=>(const Invocation&) const = default;
  };

  int kernel_for(const Node& node, const std::vector<Ints>& operand_strides, bool may_pack);
  int copy_kernel(const TensorType& type, const Ints& from, const Ints& to, bool may_share);
  const std::shared_ptr<const Kernel>& kernel(int number) const { return kernels_[number]; }

  /// Returns the sum of the kernels' tables, and the largest of their other bytes on the host.
  HostBytes host_bytes() const;
  int64_t largest_scratch() const;

  int code_for(const Invocation& invocation);
  const Invocation& invocation(int code) const { return *invocations_[code]; }

  /// Returns its offset among the constants.
  int64_t add_constant(const Tensor& value);
  int64_t constant_bytes() const { return constant_bytes_; }
  const std::vector<std::pair<int64_t, Tensor>>& constants() const { return constants_; }

 private:
  struct Known {
    Op op;
    Types operands;
    std::vector<Ints> strides;
    bool may_pack;
    int kernel;
  };

  int add(Kernel kernel, const Types& operands, const Types& results);

  Backend& backend_;
  bool reuse_;
  int64_t scratch_limit_;
  std::deque<std::shared_ptr<const Kernel>> kernels_;
  /// The key is a hash of the op and its types.
  std::unordered_multimap<size_t, Known> known_;
  std::map<std::vector<Ints>, int> copies_;
  std::map<Invocation, int> codes_;
  std::vector<const Invocation*> invocations_;
  std::vector<std::pair<int64_t, Tensor>> constants_;
  int64_t constant_bytes_ = 0;
};

}  // namespace taut
