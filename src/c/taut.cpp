#include "taut/taut.h"

#include <algorithm>
#include <mutex>
#include <new>

#include "base/errors.hpp"
#include "base/types.hpp"
#include "formats/limits.hpp"
#include "taut/taut.hpp"

static_assert(TAUT_BOOL == static_cast<int>(taut::DType::boolean) &&
              TAUT_U8 == static_cast<int>(taut::DType::u8) &&
              TAUT_F64 == static_cast<int>(taut::DType::f64));

// NOLINTBEGIN(readability-identifier-naming): the names are those of the C header.
struct taut_error {
  taut_error_kind kind;
  std::string message;
  int64_t minimum_bytes = 0;
};

struct taut_tensors {
  struct Entry {
    std::string name;
    taut::DType dtype = taut::DType::f32;
    std::optional<taut::Shape> shape;
    std::optional<taut::Tensor> value;
  };

  explicit taut_tensors(std::vector<Entry> all) : entries(std::move(all)) {
    for (auto& [name, dtype, shape, value] : entries) {
      views.push_back({name.c_str(), static_cast<int32_t>(dtype),
                       shape ? static_cast<int32_t>(shape->size()) : -1,
                       shape ? shape->data() : nullptr, value ? value->mutable_data() : nullptr});
    }
  }

  std::vector<Entry> entries;
  std::vector<taut_tensor> views;
};

struct taut_model : taut::Model {};
struct taut_trainer : taut::Trainer {};
struct taut_predictor : taut::Predictor {};
struct taut_generator : taut::Generator {};
struct taut_tokenizer : taut::Tokenizer {};
// NOLINTEND(readability-identifier-naming)

namespace taut::c {
namespace {

/// This error is made in advance, since there may be no memory to make it later. Its text is short
/// enough to need no allocation.
taut_error out_of_memory = {TAUT_SYSTEM_ERROR,
                            "out of memory"};  // NOLINT(bugprone-throwing-static-initialization)

std::mutex handler_mutex;
WarningHandler warning_handler;

taut_error* current_error() {
  try {
    throw;
  } catch (const BudgetError& error) {
    return new taut_error{TAUT_BUDGET_ERROR, error.what(), error.minimum_bytes()};
  } catch (const ModelError& error) {
    return new taut_error{TAUT_MODEL_ERROR, error.what()};
  } catch (const InputError& error) {
    return new taut_error{TAUT_INPUT_ERROR, error.what()};
  } catch (const UnsupportedError& error) {
    return new taut_error{TAUT_UNSUPPORTED_ERROR, error.what()};
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  } catch (const std::exception& error) {
    return new taut_error{TAUT_SYSTEM_ERROR, error.what()};
  } catch (...) {
    return new taut_error{TAUT_SYSTEM_ERROR, "a callback has thrown"};
  }
}

template <class Work>
taut_error* guarded(const Work& work) noexcept {
  try {
    try {
      work();
      return nullptr;
    } catch (...) {
      return current_error();
    }
  } catch (...) {
    return &out_of_memory;
  }
}

template <class T>
T* given(T* pointer, std::string_view argument) {
  require<InputError>(pointer != nullptr, "{} must not be NULL", argument);
  return pointer;
}

template <class T, class Make>
taut_error* hand_out(T** out, const Make& make) noexcept {
  return guarded([&] {
    *given(out, "the last argument") = nullptr;
    *out = new T{make()};  // NOLINT(bugprone-unhandled-exception-at-new): `guarded` handles it.
  });
}

Shape shape_of(const taut_tensor& tensor) {
  require<InputError>(0 <= tensor.rank && tensor.rank <= max_stored_rank &&
                          (tensor.rank == 0 || tensor.shape != nullptr),
                      "\"{}\" has the rank {}{}", given(tensor.name, "a tensor's name"),
                      tensor.rank, tensor.shape ? "" : " and no shape");
  return {tensor.shape, tensor.shape + tensor.rank};
}

Tensor borrowed(const taut_tensor& tensor) {
  const Shape shape = shape_of(tensor);
  require<InputError>(TAUT_BOOL <= tensor.dtype && tensor.dtype <= TAUT_F64,
                      "\"{}\" has the unknown dtype {}", tensor.name, tensor.dtype);
  require<InputError>(tensor.data != nullptr || element_count(shape) == 0, "\"{}\" has no data",
                      tensor.name);
  return Tensor::borrow(static_cast<DType>(tensor.dtype), shape, tensor.data);
}

template <class Read>
auto by_name(const taut_tensor* tensors, size_t count, const Read& read) {
  std::map<std::string, decltype(read(*tensors))> all;
  for (const taut_tensor& tensor :
       std::span(count == 0 ? tensors : given(tensors, "the list of tensors"), count)) {
    const auto value = read(tensor);
    require<InputError>(all.emplace(tensor.name, value).second, "two tensors are named \"{}\"",
                        tensor.name);
  }
  return all;
}

using Entries = std::vector<taut_tensors::Entry>;

Entries entries_of(Tensors tensors) {
  Entries entries;
  for (auto& [name, value] : tensors)
    entries.push_back({name, value.dtype(), value.shape(), std::move(value)});
  return entries;
}

Entries entries_of(const std::vector<TensorInfo>& infos) {
  Entries entries;
  for (const auto& [name, dtype, dims] : infos) {
    std::optional<Shape>& shape = entries.emplace_back(name, dtype).shape;
    if (!dims) continue;
    std::ranges::transform(*dims, std::back_inserter(shape.emplace()), [](const Dim& dim) {
      return std::holds_alternative<int64_t>(dim) ? std::get<int64_t>(dim) : -1;
    });
  }
  return entries;
}

template <class Options>
Options with_json(Options options, const char* json) {
  if (json) read_options(json, options);
  return options;
}

template <class Options>
Options with_handler(Options options) {
  const std::scoped_lock lock(handler_mutex);
  options.on_warning = warning_handler;
  return options;
}

template <class Compiler>
taut_error* make_plan(Compiler* compiler, const taut_tensor* batch, size_t count, taut_plan* out) {
  return guarded([&] {
    const Shapes shapes = by_name(batch, count, shape_of);
    const bool has_data = count > 0 && std::all_of(batch, batch + count, [](const taut_tensor& x) {
                            return x.data != nullptr;
                          });
    given(compiler, "the first argument");
    const Plan plan =
        has_data ? compiler->plan(by_name(batch, count, borrowed)) : compiler->plan(shapes);
    *given(out, "plan") = {plan.total_bytes,     plan.weight_bytes,  plan.state_bytes,
                           plan.constant_bytes,  plan.arena_bytes,   plan.lower_bound_bytes,
                           plan.offloaded_bytes, plan.overhead_bytes};
  });
}

std::vector<std::string> names_of(const char* const* outputs, size_t count) {
  std::vector<std::string> names(count);
  for (size_t i = 0; i < count; ++i) names[i] = given(given(outputs, "outputs")[i], "an output");
  return names;
}

template <class Method, class Self>
taut_error* with_path(Method method, Self* trainer, const char* path) {
  return guarded([&] { (given(trainer, "trainer")->*method)(given(path, "path")); });
}

template <class T>
std::span<const T> given_span(const T* first, size_t count, std::string_view argument) {
  return {count == 0 ? first : given(first, argument), count};
}

std::string_view given_text(const char* text, size_t size, std::string_view argument) {
  return {given_span(text, size, argument).data(), size};
}

/// Copies the values into a tensor with one axis, whose elements are of the type T.
template <class T, class Values>
Tensor line_of(const Values& values) {
  Tensor line(dtype_of<T>(), Shape{std::ssize(values)});
  std::copy(values.begin(), values.end(), static_cast<T*>(line.mutable_data()));
  return line;
}

template <class Method>
auto with_messages(Method method, const Tokenizer* tokenizer, const char* messages,
                   int generation_prompt, const char* variables) {
  return (given(tokenizer, "tokenizer")->*method)(
      Messages::from_json(given(messages, "messages")),
      {generation_prompt != 0, variables ? variables : "{}"});
}

template <class Writer>
Entries generate(Writer* writer, const taut_request* request) {
  const auto& [text, messages, ids, id_count, json, on_token, context] = *given(request, "request");
  require<InputError>((text != nullptr) + (messages != nullptr) + (ids != nullptr) == 1,
                      "a request must have exactly one of text, messages and ids");
  const Prompt prompt = text       ? Prompt(text)
                        : messages ? Prompt(Messages::from_json(messages))
                                   : Prompt(std::vector(ids, ids + id_count));
  GenerationOptions options = with_json(GenerationOptions(), json);
  if (on_token) {
    options.on_token = [request](std::string_view piece) {
      return request->on_token(piece.data(), piece.size(), request->context) != 0;
    };
  }
  const Generation result = given(writer, "the first argument")->generate(prompt, options);
  return entries_of(
      Tensors{{"text", line_of<uint8_t>(result.text)}, {"ids", line_of<int64_t>(result.tokens)}});
}

}  // namespace
}  // namespace taut::c

using namespace taut;
using namespace taut::c;

// NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it is a literal.
const char* taut_version() { return version().data(); }

taut_error_kind taut_error_kind_of(const taut_error* error) {
  return error ? error->kind : TAUT_NO_ERROR;
}
const char* taut_error_message(const taut_error* error) {
  return error ? error->message.c_str() : "";
}
int64_t taut_error_minimum_bytes(const taut_error* error) {
  return error ? error->minimum_bytes : 0;
}
void taut_error_free(taut_error* error) {
  if (error != &out_of_memory) delete error;
}

void taut_set_warning_handler(void (*handler)(const char*, void*), void* context) {
  const std::scoped_lock lock(handler_mutex);
  warning_handler = nullptr;
  if (handler)
    warning_handler = [=](const std::string& message) { handler(message.c_str(), context); };
}

size_t taut_tensors_count(const taut_tensors* list) { return list ? list->views.size() : 0; }
const taut_tensor* taut_tensors_at(const taut_tensors* list, size_t index) {
  return index < taut_tensors_count(list) ? &list->views[index] : nullptr;
}
const taut_tensor* taut_tensors_find(const taut_tensors* list, const char* name) {
  if (!list || !name) return nullptr;
  const auto found = std::ranges::find(list->entries, name, &taut_tensors::Entry::name);
  return taut_tensors_at(list, found - list->entries.begin());
}
void taut_tensors_free(taut_tensors* list) { delete list; }

taut_error* taut_model_open(const char* path, taut_model** model) {
  return hand_out(model, [&] { return Model(given(path, "path")); });
}
taut_error* taut_model_open_variant(const char* path, const char* variant, taut_model** model) {
  return hand_out(model, [&] { return Model(given(path, "path"), given(variant, "variant")); });
}
taut_error* taut_model_export(const taut_model* model, const char* path, const char* adapters,
                              const char* const* outputs, size_t count) {
  return guarded([&] {
    ExportOptions options = {.outputs = names_of(outputs, count)};
    if (adapters) options.adapters = adapters;
    export_model(*given(model, "model"), given(path, "path"), with_handler(options));
  });
}
taut_error* taut_model_from_bytes(const void* bytes, size_t size, taut_model** model) {
  return hand_out(model, [&] {
    return Model::from_bytes({static_cast<const char*>(given(bytes, "bytes")), size});
  });
}
void taut_model_free(taut_model* model) { delete model; }

taut_error* taut_trainer_open(const taut_model* model, const char* options,
                              taut_trainer** trainer) {
  return hand_out(trainer, [&] {
    const Model& source = *given(model, "model");
    TrainerOptions own = with_json(TrainerOptions(), options);
    if (own.resume) own = with_json(resumed_options(source), options);
    return Trainer(source, with_handler(own));
  });
}
void taut_trainer_free(taut_trainer* trainer) { delete trainer; }

taut_error* taut_trainer_inputs(const taut_trainer* trainer, taut_tensors** inputs) {
  return hand_out(inputs, [&] { return entries_of(given(trainer, "trainer")->inputs()); });
}
taut_error* taut_trainer_plan(taut_trainer* trainer, const taut_tensor* batch, size_t count,
                              taut_plan* plan) {
  return make_plan(trainer, batch, count, plan);
}
taut_error* taut_trainer_step(taut_trainer* trainer, const taut_tensor* batch, size_t count,
                              taut_tensors** results) {
  const auto step = [&] {
    return entries_of(given(trainer, "trainer")->step(by_name(batch, count, borrowed)));
  };
  return results ? hand_out(results, step) : guarded(step);
}
taut_error* taut_trainer_evaluate(taut_trainer* trainer, const taut_tensor* batch, size_t count,
                                  taut_tensors** results) {
  return hand_out(results, [&] {
    return entries_of(given(trainer, "trainer")->evaluate(by_name(batch, count, borrowed)));
  });
}
taut_error* taut_trainer_set_hyperparameter(taut_trainer* trainer, const char* name, double value) {
  return guarded([&] {
    given(trainer, "trainer")->set_hyperparameters({{given(name, "name"), value}});
  });
}

taut_error* taut_trainer_weight_names(const taut_trainer* trainer, taut_tensors** names) {
  return hand_out(names, [&] {
    Entries entries;
    for (const std::string& name : given(trainer, "trainer")->weight_names())
      entries.push_back({name});
    return entries;
  });
}
taut_error* taut_trainer_weight(const taut_trainer* trainer, const char* name,
                                taut_tensors** weight) {
  return hand_out(weight, [&] {
    Tensors one;
    one[name] = given(trainer, "trainer")->weight(given(name, "name"));
    return entries_of(std::move(one));
  });
}
taut_error* taut_trainer_set_weight(taut_trainer* trainer, const taut_tensor* weight) {
  return guarded([&] {
    const Tensor value = borrowed(*given(weight, "weight"));
    given(trainer, "trainer")->set_weight(weight->name, value);
  });
}

taut_error* taut_trainer_save(const taut_trainer* trainer, const char* path) {
  return with_path(&Trainer::save, trainer, path);
}
taut_error* taut_trainer_save_adapters(const taut_trainer* trainer, const char* path) {
  return with_path(&Trainer::save_adapters, trainer, path);
}
taut_error* taut_trainer_load_adapters(taut_trainer* trainer, const char* path) {
  return with_path(&Trainer::load_adapters, trainer, path);
}
taut_error* taut_trainer_export(const taut_trainer* trainer, const char* path) {
  return taut_trainer_export_outputs(trainer, path, nullptr, 0);
}
taut_error* taut_trainer_export_outputs(const taut_trainer* trainer, const char* path,
                                        const char* const* outputs, size_t count) {
  return guarded([&] {
    given(trainer, "trainer")->export_model(given(path, "path"), names_of(outputs, count));
  });
}
taut_error* taut_trainer_save_trace(const taut_trainer* trainer, const char* path) {
  return guarded([&] { given(trainer, "trainer")->profile().save_trace(given(path, "path")); });
}

taut_error* taut_predictor_open(const taut_model* model, const char* options,
                                taut_predictor** predictor) {
  return hand_out(predictor, [&] {
    return Predictor(*given(model, "model"), with_handler(with_json(PredictorOptions(), options)));
  });
}
void taut_predictor_free(taut_predictor* predictor) { delete predictor; }

taut_error* taut_predictor_inputs(const taut_predictor* predictor, taut_tensors** inputs) {
  return hand_out(inputs, [&] { return entries_of(given(predictor, "predictor")->inputs()); });
}
taut_error* taut_predictor_plan(taut_predictor* predictor, const taut_tensor* inputs, size_t count,
                                taut_plan* plan) {
  return make_plan(predictor, inputs, count, plan);
}
taut_error* taut_predictor_run(taut_predictor* predictor, const taut_tensor* inputs, size_t count,
                               taut_tensors** outputs) {
  return hand_out(outputs, [&] {
    return entries_of(given(predictor, "predictor")->run(by_name(inputs, count, borrowed)));
  });
}
taut_error* taut_predictor_save_trace(const taut_predictor* predictor, const char* path) {
  return guarded([&] { given(predictor, "predictor")->profile().save_trace(given(path, "path")); });
}

taut_error* taut_generator_open(const taut_model* model, const char* options,
                                taut_generator** generator) {
  return hand_out(generator, [&] {
    return Generator(*given(model, "model"), with_handler(with_json(PredictorOptions(), options)));
  });
}
void taut_generator_free(taut_generator* generator) { delete generator; }

taut_error* taut_generator_generate(taut_generator* generator, const taut_request* request,
                                    taut_tensors** results) {
  return hand_out(results, [&] { return generate(generator, request); });
}
taut_error* taut_trainer_generate(taut_trainer* trainer, const taut_request* request,
                                  taut_tensors** results) {
  return hand_out(results, [&] { return generate(trainer, request); });
}

taut_error* taut_tokenizer_open(const char* path, taut_tokenizer** tokenizer) {
  return hand_out(tokenizer, [&] { return Tokenizer(given(path, "path")); });
}
void taut_tokenizer_free(taut_tokenizer* tokenizer) { delete tokenizer; }

taut_error* taut_tokenizer_encode(const taut_tokenizer* tokenizer, const char* text, size_t size,
                                  int special_tokens, taut_tensors** results) {
  return hand_out(results, [&] {
    const std::vector<int64_t> ids =
        given(tokenizer, "tokenizer")->encode(given_text(text, size, "text"), special_tokens != 0);
    return entries_of(Tensors{{"ids", line_of<int64_t>(ids)}});
  });
}
taut_error* taut_tokenizer_encode_pair(const taut_tokenizer* tokenizer, const char* first,
                                       size_t first_size, const char* second, size_t second_size,
                                       int special_tokens, taut_tensors** results) {
  return hand_out(results, [&] {
    const EncodedPair pair =
        given(tokenizer, "tokenizer")
            ->encode_pair(given_text(first, first_size, "first"),
                          given_text(second, second_size, "second"), special_tokens != 0);
    return entries_of(Tensors{{"ids", line_of<int64_t>(pair.ids)},
                              {"type_ids", line_of<int64_t>(pair.type_ids)}});
  });
}
taut_error* taut_tokenizer_decode(const taut_tokenizer* tokenizer, const int64_t* ids, size_t count,
                                  int special_tokens, taut_tensors** results) {
  return hand_out(results, [&] {
    const std::string text =
        given(tokenizer, "tokenizer")->decode(given_span(ids, count, "ids"), special_tokens != 0);
    return entries_of(Tensors{{"text", line_of<uint8_t>(text)}});
  });
}

taut_error* taut_tokenizer_chat(const taut_tokenizer* tokenizer, const char* messages,
                                int generation_prompt, const char* variables,
                                taut_tensors** results) {
  return hand_out(results, [&] {
    const std::vector<int64_t> ids =
        with_messages(&Tokenizer::chat, tokenizer, messages, generation_prompt, variables);
    return entries_of(Tensors{{"ids", line_of<int64_t>(ids)}});
  });
}
taut_error* taut_tokenizer_render_chat(const taut_tokenizer* tokenizer, const char* messages,
                                       int generation_prompt, const char* variables,
                                       taut_tensors** results) {
  return hand_out(results, [&] {
    const RenderedChat chat =
        with_messages(&Tokenizer::render_chat, tokenizer, messages, generation_prompt, variables);
    return entries_of(Tensors{{"text", line_of<uint8_t>(chat.text)},
                              {"ids", line_of<int64_t>(chat.ids)},
                              {"learnt", line_of<bool>(chat.learnt)}});
  });
}

int taut_tokenizer_has_chat_template(const taut_tokenizer* tokenizer) {
  return tokenizer && tokenizer->has_chat_template();
}
int64_t taut_tokenizer_vocabulary_size(const taut_tokenizer* tokenizer) {
  return tokenizer ? tokenizer->vocabulary_size() : 0;
}
int64_t taut_tokenizer_id_of(const taut_tokenizer* tokenizer, const char* token) {
  return tokenizer && token ? tokenizer->id_of(token).value_or(-1) : -1;
}
int64_t taut_tokenizer_end_id(const taut_tokenizer* tokenizer) {
  return tokenizer ? tokenizer->end_id().value_or(-1) : -1;
}
int64_t taut_tokenizer_padding_id(const taut_tokenizer* tokenizer) {
  return tokenizer ? tokenizer->padding_id().value_or(-1) : -1;
}
