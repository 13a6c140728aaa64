#include "cpu/onednn.hpp"

#include <algorithm>
#include <mutex>

#include "base/errors.hpp"

namespace taut::cpu::onednn {
namespace {

dnnl::memory::data_type data_type(DType dtype) {
  return dtype == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

}  // namespace

bool has_isa(dnnl::cpu_isa isa) {
  const auto needed = static_cast<unsigned>(isa);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

const dnnl::engine& engine() {
  static const dnnl::engine cpu = [] {
    // oneDNN's own cache would keep the code for a thousand shapes, outside any budget.
    dnnl::set_primitive_cache_capacity(0);
    return dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return cpu;
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR * 100 + DNNL_VERSION_MINOR >= 304
  attributes.set_deterministic(true);
#endif
  return attributes;
}

Descriptor strided(DType dtype, const Shape& shape, const Ints& strides) {
  return {shape, data_type(dtype), strides};
}

Descriptor any_layout(DType dtype, const Shape& shape) {
  return {shape, data_type(dtype), dnnl::memory::format_tag::any};
}

std::string layout_name(const Descriptor& descriptor) {
  static std::mutex mutex;
  static std::vector<Descriptor> known;
  const std::scoped_lock lock(mutex);
  const auto number = std::find(known.begin(), known.end(), descriptor) - known.begin();
  if (number == std::ssize(known)) known.push_back(descriptor);
  return fmt::format("blocked {}", number);
}

Call::Call(const dnnl::primitive_desc_base& descriptor, std::initializer_list<int> arguments)
    : descriptor_(descriptor),
      stream_(engine()),
      scratch_bytes_(static_cast<int64_t>(descriptor.scratchpad_desc().get_size())) {
  const auto add = [&](int argument) {
    memories_.emplace_back(descriptor.query_md(dnnl::query::exec_arg_md, argument), engine(),
                           nullptr);
    arguments_.push_back({argument, memories_.back().get()});
  };
  for (const int argument : arguments) add(argument);
  if (scratch_bytes_ > 0) add(DNNL_ARG_SCRATCHPAD);
}

void Call::count(int64_t calls, HostBytes& bytes) {
  bytes.tables += calls * (128 << 10);
  bytes.library = 12 << 20;
}

void Call::operator()(std::initializer_list<const void*> addresses, std::byte* scratch) const {
  auto memory = memories_.begin();
  for (const void* address : addresses) (memory++)->set_data_handle(const_cast<void*>(address));
  if (scratch_bytes_ > 0) memory->set_data_handle(scratch);
  dnnl_status_t status = dnnl_success;
  threads_.lend([&] {
    if (dnnl_primitive_t made = nullptr; !*primitive_) {
      status = dnnl_primitive_create(&made, descriptor_.get());
      if (status != dnnl_success) return;
      primitive_->reset(made);
    }
    status = dnnl_primitive_execute(primitive_->get(), stream_.get(),
                                    static_cast<int>(arguments_.size()), arguments_.data());
  });
  require<Error>(status != dnnl_out_of_memory, "out of memory inside oneDNN");
  ensure(status == dnnl_success, "oneDNN failed with status {}", static_cast<int>(status));
}

Call reorder(const Descriptor& from, const Descriptor& to) {
  return {dnnl::reorder::primitive_desc(engine(), from, engine(), to, attributes()),
          {DNNL_ARG_FROM, DNNL_ARG_TO}};
}

}  // namespace taut::cpu::onednn
