#include "taut/tokenizer.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"

namespace taut::python {
namespace {

/// Text arrives as bytes, so that a lone surrogate gets the library's own error.
std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

template <auto method>
auto with_json(const Tokenizer& tokenizer, std::string messages, bool generation_prompt,
               std::string variables) {
  return (tokenizer.*method)(Messages::from_json(std::move(messages)),
                             {generation_prompt, std::move(variables)});
}

}  // namespace

void bind_tokenizer(nb::module_& module) {
  record<EncodedPair>(module, "EncodedPair", "Two texts as one input.")
      .def_ro("ids", &EncodedPair::ids)
      .def_ro("type_ids", &EncodedPair::type_ids,
              "The segment of each token, which BERT takes as token_type_ids.");

  record<RenderedChat>(module, "RenderedChat", "A chat as the model sees it in training.")
      .def_ro("text", &RenderedChat::text)
      .def_ro("ids", &RenderedChat::ids)
      .def_ro("learnt", &RenderedChat::learnt,
              "Whether each token belongs to one of the assistant's turns.");

  nb::class_<Tokenizer>(module, "Tokenizer")
      .def(nb::init<const std::string&>(), without_gil())
      .def("encode",
           [](const Tokenizer& tokenizer, const nb::bytes& text, bool special_tokens) {
             const std::string_view view = view_of(text);
             const nb::gil_scoped_release released;
             return tokenizer.encode(view, special_tokens);
           })
      .def("encode_pair",
           [](const Tokenizer& tokenizer, const nb::bytes& first, const nb::bytes& second,
              bool special_tokens) {
             const std::string_view views[] = {view_of(first), view_of(second)};
             const nb::gil_scoped_release released;
             return tokenizer.encode_pair(views[0], views[1], special_tokens);
           })
      .def(
          "decode",
          [](const Tokenizer& tokenizer, const std::vector<int64_t>& ids, bool special_tokens) {
            return tokenizer.decode(ids, special_tokens);
          },
          without_gil())
      .def("chat", with_json<&Tokenizer::chat>, without_gil())
      .def("render_chat", with_json<&Tokenizer::render_chat>, without_gil())
      .def("has_chat_template", &Tokenizer::has_chat_template)
      .def("vocabulary_size", &Tokenizer::vocabulary_size)
      .def("id_of", &Tokenizer::id_of)
      .def("end_id", &Tokenizer::end_id)
      .def("padding_id", &Tokenizer::padding_id);
}

}  // namespace taut::python
