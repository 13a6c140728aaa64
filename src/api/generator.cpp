#include "taut/generator.hpp"

#include <mutex>

#include "api/inference.hpp"
#include "generate/text_generator.hpp"

namespace taut {

struct Generator::Impl : Inference {
  Impl(const Model& model, const PredictorOptions& options)
      : Inference(model, options, Adapters::apart), generator(session, job) {}

  std::mutex mutex;
  TextGenerator generator;
};

Generator::Generator(const Model& model, const PredictorOptions& options) {
  require<InputError>(options.fetch.empty() && options.outputs.empty() && !options.profile,
                      "fetch, outputs and profile do not apply to generating");
  impl_ = std::make_unique<Impl>(model, options);
}
Generator::Generator(Generator&&) noexcept = default;
Generator& Generator::operator=(Generator&&) noexcept = default;
Generator::~Generator() = default;

Generation Generator::generate(const Prompt& prompt, const GenerationOptions& options) {
  const std::scoped_lock lock(impl_->mutex);
  return impl_->generator.generate(prompt, options);
}

}  // namespace taut
