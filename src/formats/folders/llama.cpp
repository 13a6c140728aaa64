#include "formats/folders/llama.hpp"

#include <algorithm>
#include <set>

#include "base/elements.hpp"
#include "base/paths.hpp"
#include "formats/folders/llama_config.hpp"
#include "formats/folders/model_folder.hpp"
#include "formats/onnx_metadata.hpp"
#include "formats/safetensors.hpp"

namespace taut {
namespace {

using Names = std::vector<std::string>;

constexpr const char *table_name = "model.embed_tokens.weight", *head_name = "lm_head.weight";

std::set<std::string> shard_names(const std::string& folder) {
  if (exists(folder + safetensors_file)) return {safetensors_file};
  std::set<std::string> names;
  const JsonFile index = JsonFile::open(folder + safetensors_index);
  for (const auto& [tensor, file] : index.get<std::map<std::string, std::string>>("weight_map")) {
    require(file == file_name_of(file), "the shard \"{}\" is outside the folder \"{}\"", file,
            folder);
    names.insert(file);
  }
  return names;
}

class LlamaBuilder {
 public:
  explicit LlamaBuilder(const std::string& folder)
      : config_(JsonFile::open(folder + "config.json")),
        model_{.ir_version = 11,
               .producer_name = "taut",
               .opsets = {{"", 23}},
               .graph = {.name = "llama"},
               .path = folder} {
    for (const std::string& name : shard_names(folder)) {
      model_.files.push_back(std::make_shared<const MappedFile>(folder + name));
      stored_.merge(map_safetensors(model_.files.back()));
    }
    // Older versions of transformers saved this buffer, and ignore it now.
    std::erase_if(stored_, [](const auto& each) { return each.first.ends_with(".inv_freq"); });
  }

  onnx::Model build() && {
    for (const char* name : {"input_ids", "attention_mask", "position_ids"}) {
      const char* length = name == std::string_view("attention_mask") ? "total" : "tokens";
      declare(model_.graph.inputs, name, DType::i64, {"batch", length});
    }
    declare(model_.graph.outputs, "logits", DType::f32, {"batch", "tokens", config_.words});
    const bool is_tied = settle_tie();
    const Shape table_shape = {config_.words, config_.width};
    scope_ = "model.embed_tokens";
    const std::string table = weight(table_name, table_shape);
    std::string x = op("Gather", {table, "input_ids"});
    if (config_.padding_index >= 0) {
      onnx::add_metadata(model_.graph.nodes.back(),
                         {onnx::padding_index_key, std::to_string(config_.padding_index)});
    }
    for (int64_t layer = 0; layer < config_.layers; ++layer) x = block(x, layer);
    x = norm(x, "model.norm", config_.width);
    scope_ = "lm_head";
    op("MatMul", {x, op("Transpose", {is_tied ? table : weight(head_name, table_shape)})});
    model_.graph.nodes.back().outputs = {"logits"};

    Names unused;
    for (const auto& entry : stored_) unused.push_back(entry.first);
    require<UnsupportedError>(unused.empty(),
                              "\"{}\" has tensors that its config.json does not describe: {}",
                              model_.path, quoted_list(unused));
    return std::move(model_);
  }

 private:
  /// A tied table may be stored under either name, or under both.
  bool settle_tie() {
    if (!config_.is_tied || !stored_.contains(head_name)) return config_.is_tied;
    const Tensor head = stored_.at(head_name);
    if (!identical(stored_.try_emplace(table_name, head).first->second, head)) return false;
    return stored_.erase(head_name) > 0;
  }

  static void declare(std::vector<onnx::ValueInfo>& list, const std::string& name, DType dtype,
                      const std::vector<Dim>& shape) {
    list.push_back(onnx::value_info({name, dtype, shape}));
  }

  std::string op(const std::string& type, Names inputs,
                 std::vector<onnx::Attribute> attributes = {}) {
    std::string name = fmt::format("/{}/{}", scope_, type);
    if (const int count = counts_[name]++; count > 0) name += fmt::format("_{}", count);
    model_.graph.nodes.push_back({.name = name,
                                  .op_type = type,
                                  .inputs = std::move(inputs),
                                  .outputs = {name + "_output_0"},
                                  .attributes = std::move(attributes)});
    return model_.graph.nodes.back().outputs[0];
  }
  std::string constant(const Tensor& value) {
    return op("Constant", {}, onnx::constant_node("", value).attributes);
  }
  std::string integer(int64_t value) { return constant(Tensor({}, Ints{value})); }
  std::string integers(const Ints& values) {
    const auto [known, is_new] = lists_.try_emplace(values);
    if (is_new) known->second = constant(Tensor({std::ssize(values)}, values));
    return known->second;
  }
  std::string cast(const std::string& x, DType dtype) {
    return op("Cast", {x}, {{"to", int64_t{onnx::code_of(dtype)}}});
  }

  std::string weight(const std::string& name, const Shape& shape) {
    const auto stored = stored_.extract(name);
    require(!stored.empty(), "the safetensors in \"{}\" lack \"{}\", which config.json calls for",
            model_.path, name);
    const TensorType type = type_of(stored.mapped());
    require(is_float(type.dtype) && type.shape == shape,
            "in \"{}\", \"{}\" is {}, but config.json calls for floats of the shape {}",
            model_.path, name, type, to_string(shape));
    onnx::add_initializer(model_, name, stored.mapped());
    return type.dtype == DType::f32 ? name : cast(name, DType::f32);
  }

  std::string linear(const std::string& x, const std::string& module, const Shape& shape,
                     bool has_bias) {
    scope_ = module;
    const std::string y = op("MatMul", {x, op("Transpose", {weight(module + ".weight", shape)})});
    return has_bias ? op("Add", {y, weight(module + ".bias", {shape[0]})}) : y;
  }

  std::string norm(const std::string& x, const std::string& module, int64_t width) {
    scope_ = module;
    return op("RMSNormalization", {x, weight(module + ".weight", {width})},
              {{"epsilon", static_cast<float>(config_.epsilon)}});
  }

  /// Returns which keys each query sees, as [batch, 1, tokens, total].
  std::string mask(int64_t window) {
    if (masks_.contains(window)) return masks_.at(window);
    scope_ = "model";
    const auto length_of = [&](const char* input) {
      return op("Gather", {op("Shape", {input}), integer(1)});
    };
    const std::string total = length_of("attention_mask");
    const std::string keys = op("Range", {integer(0), total, integer(1)});
    const std::string cached = op("Sub", {total, length_of("input_ids")});
    const std::string queries =
        op("Unsqueeze", {op("Range", {cached, total, integer(1)}), integers({1})});
    std::string visible = op("LessOrEqual", {keys, queries});
    if (window > 0)
      visible = op("And", {visible, op("Greater", {keys, op("Sub", {queries, integer(window)})})});
    const std::string real =
        op("Unsqueeze", {cast("attention_mask", DType::boolean), integers({1, 2})});
    return masks_[window] = op("And", {real, visible});
  }

  /// The angles come from the positions, since a table for all of them can take 64 MiB.
  std::string rotate(const std::string& x, int64_t heads) {
    if (cosines_.empty()) {
      const std::string positions =
          op("Unsqueeze", {cast("position_ids", DType::f32), integers({2})});
      const Tensor frequencies({config_.head_size / 2}, config_.frequencies());
      const std::string angles = op("Mul", {positions, constant(frequencies)});
      cosines_ = op("Cos", {angles}), sines_ = op("Sin", {angles});
    }
    return op("RotaryEmbedding", {x, cosines_, sines_}, {{"num_heads", heads}});
  }

  std::string attention(const std::string& x, const std::string& module, int64_t layer) {
    const int64_t size = config_.head_size, width = config_.width;
    const auto project = [&](char letter, int64_t heads) {
      std::string y = linear(x, fmt::format("{}.{}_proj", module, letter), {heads * size, width},
                             config_.has_input_bias);
      if (letter == 'v') return y;
      if (config_.norms_heads) {
        y = norm(op("Reshape", {y, integers({0, 0, heads, size})}),
                 fmt::format("{}.{}_norm", module, letter), size);
        y = op("Reshape", {y, integers({0, 0, heads * size})});
      }
      return rotate(y, heads);
    };
    Names inputs = {project('q', config_.heads), project('k', config_.key_heads),
                    project('v', config_.key_heads), mask(config_.window_of(layer))};
    Names presents;
    for (const char* kind : {"key", "value"}) {
      declare(model_.graph.inputs,
              inputs.emplace_back(fmt::format("past_key_values.{}.{}", layer, kind)), DType::f32,
              {"batch", config_.key_heads, "past", size});
      declare(model_.graph.outputs,
              presents.emplace_back(fmt::format("present.{}.{}", layer, kind)), DType::f32,
              {"batch", config_.key_heads, "total", size});
    }
    scope_ = module;
    const std::string y = op("Attention", inputs,
                             {{"q_num_heads", config_.heads}, {"kv_num_heads", config_.key_heads}});
    model_.graph.nodes.back().outputs = {y, presents[0], presents[1]};
    return linear(y, module + ".o_proj", {width, config_.heads * size}, config_.has_output_bias);
  }

  std::string mlp(const std::string& x, const std::string& module) {
    const Shape shape = {config_.inner_width, config_.width};
    const std::string gate = linear(x, module + ".gate_proj", shape, config_.has_mlp_bias);
    const std::string up = linear(x, module + ".up_proj", shape, config_.has_mlp_bias);
    scope_ = module;
    const std::string y = op("Mul", {op("Mul", {gate, op("Sigmoid", {gate})}), up});
    return linear(y, module + ".down_proj", {shape[1], shape[0]}, config_.has_mlp_bias);
  }

  std::string block(std::string x, int64_t layer) {
    const std::string module = fmt::format("model.layers.{}", layer);
    const auto add = [&](const std::string& change) {
      scope_ = module;
      x = op("Add", {x, change});
    };
    add(attention(norm(x, module + ".input_layernorm", config_.width), module + ".self_attn",
                  layer));
    add(mlp(norm(x, module + ".post_attention_layernorm", config_.width), module + ".mlp"));
    return x;
  }

  LlamaConfig config_;
  onnx::Model model_;
  /// The files' tensors that the graph has not yet taken.
  Tensors stored_;
  /// The module after which new nodes are named, and how often each name has been used.
  std::string scope_;
  std::map<std::string, int> counts_;
  std::map<Ints, std::string> lists_;
  std::map<int64_t, std::string> masks_;
  std::string cosines_, sines_;
};

}  // namespace

bool holds_llama(const std::string& folder) {
  return (exists(folder + safetensors_file) || exists(folder + safetensors_index)) &&
         exists(folder + "config.json") &&
         LlamaConfig::describes_one(JsonFile::open(folder + "config.json"));
}

onnx::Model read_llama(const std::string& folder) { return LlamaBuilder(folder).build(); }

std::string config_for(const onnx::Model& model, std::string_view original) {
  const auto is_f32 = [](const auto& each) { return each.tensor().dtype() == DType::f32; };
  if (std::ranges::none_of(model.graph.initializers, is_f32)) return std::string(original);
  nlohmann::json config = JsonFile(original, "config.json").values();
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.contains(key)) config[key] = "float32";
  }
  return config.dump(2) + "\n";
}

}  // namespace taut
