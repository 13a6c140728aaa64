#include "train/stage_loops.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "ir/names.hpp"
#include "ir/rewrite.hpp"
#include "ir/search.hpp"
#include "ops/communication.hpp"
#include "ops/constant.hpp"
#include "ops/control_flow.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/losses.hpp"
#include "ops/random.hpp"
#include "ops/shape.hpp"
#include "train/autodiff.hpp"
#include "train/replicas.hpp"
#include "train/sparse_sums.hpp"
#include "train/stages.hpp"

namespace taut {
namespace {

using Kind = Split::Source::Kind;

constexpr std::string_view stashed_prefix = "Stashed___", restored_prefix = "Restored___";

/// Splits each stage, the last one first, since a stage gets the gradients that the next one gives.
std::vector<Split> split_stages(const Graph& micro, const std::vector<Stage>& stages,
                                const PipelineRequest& request) {
  const std::vector<bool> is_varied = dependents_of(
      micro, [&](Value input) { return request.training->weights.contains(input.name()); });
  std::vector<Split> splits(stages.size());
  for (size_t number = stages.size(); number-- > 0;) {
    const Stage& stage = stages[number];
    SplitRequest asked = {std::vector<bool>(stage.graph->outputs.size()),
                          {},
                          stage.received.size() + stage.first_fixed};
    const bool is_last = number + 1 == stages.size();
    for (const size_t i : is_last ? std::vector<size_t>{0} : splits[number + 1].targets) {
      if (is_last || i < stage.sent.size()) asked.seeded[i] = true;
    }
    for (const Values* inputs : {&stage.received, &stage.sources}) {
      for (const Value x : *inputs)
        asked.wanted.push_back(is_float(x.dtype()) && is_varied[x.node().position]);
    }
    splits[number] = split_region(*stage.graph, asked, request.recomputes);
  }
  return splits;
}

class StageLoops {
 public:
  StageLoops(const Graph& micro, const PipelineRequest& request)
      : micro_(micro),
        request_(request),
        team_(request.team),
        count_(request.batches.count),
        stages_(cut_into_stages(micro, team_.cuts, [&](Value x) { return varies(x); })),
        own_(stages_[team_.stage()]),
        lead_(request.training ? std::min<int64_t>(team_.stages - 1 - team_.stage(), count_)
                               : count_) {
    const Value weight = micro.outputs[1].value;
    require<UnsupportedError>(!find_activations(micro)[weight.node().position],
                              "a pipeline needs labels that do not depend on the weights");
    weighing_ = make_stage(micro, {}, {weight}, [&](Value x) { return varies(x); });
    whole_.describe_next("the pipeline");
    if (request.training) plan_backward();
  }

  PipelineEnds build(Graph& result) && {
    start();
    repeat(lead_, "fill", [&](Value trip) { forward_alone(trip); });
    if (request_.training) {
      repeat(count_ - lead_, "steady", [&](Value trip) { forward_and_backward(trip); });
      if (count_ > lead_) pass_back(true_constant(whole_), {});
      repeat(lead_, "drain", [&](Value trip) { backward_alone(trip + (count_ - lead_)); });
    }
    PipelineEnds ends = finish();
    result = std::move(whole_);
    return ends;
  }

 private:
  /// What the loops carry, as values of the graph that is being built.
  struct Carried {
    Value token, weight;
    /// There is a total for each output of the micro-batch, but only in the last stage.
    Values totals;
    Values statistics, accumulators;
    /// For each value that the backward pass reads, a row for each micro-batch that is under way.
    Values rings;
    /// The gradients that are yet to be sent back.
    Values pending;

    void for_each(const std::function<void(Value&)>& visit) {
      visit(token), visit(weight);
      for (Values* each : {&totals, &statistics, &accumulators, &rings, &pending})
        std::ranges::for_each(*each, visit);
    }
  };

  /// A weight that this stage reads, and that has a gradient in any.
  struct Trained {
    /// The weight's index among the stage's inputs.
    size_t input;
    Ints holders;
  };

  bool is_cut(Value input) const { return request_.batches.inputs.contains(input.name()); }
  bool varies(Value input) const {
    return input.defined_by<Input>()->role == Role::data ||
           std::ranges::count(micro_.updates, input, &Update::state) > 0;
  }
  Value source_of(size_t input) const { return own_.sources[input - own_.received.size()]; }

  void plan_backward() {
    const std::vector<Split> splits = split_stages(micro_, stages_, request_);
    split_ = splits[team_.stage()];
    std::unordered_map<Value, Ints> readers;
    std::unordered_set<Value> has_gradient;
    for (size_t number = 0; number < stages_.size(); ++number) {
      const Stage& stage = stages_[number];
      for (const Value x : stage.sources) readers[x].push_back(static_cast<int64_t>(number));
      for (const size_t i : splits[number].targets) {
        const size_t received = stage.received.size();
        if (i >= received) has_gradient.insert(stage.sources[i - received]);
        if (i < received && std::cmp_equal(number, team_.stage())) returned_.push_back(i);
        if (i < received && std::cmp_equal(number, team_.stage() + 1)) seeded_.push_back(i);
      }
    }
    require<InputError>(
        !has_gradient.empty(),
        "the loss depends on none of the trained weights, so there is nothing to train");
    for (size_t i = own_.received.size(); i < own_.graph->inputs().size(); ++i) {
      if (has_gradient.contains(source_of(i)))
        trained_.push_back({i, team_.ranks_of(readers[source_of(i)])});
    }
    // A product's result has its name only as a view.
    std::unordered_map<Value, std::string> names;
    for (const auto& node : split_.backward->nodes()) {
      if (!node->names[0].empty()) names.emplace(under_views(node->result()), node->names[0]);
    }
    for (size_t i = 0; lead_ > 0 && i < split_.sources.size(); ++i) {
      if (!is_stashed(split_.sources[i])) continue;
      stashed_.push_back(split_.sources[i]);
      stash_names_.push_back(names[split_.backward->inputs()[i]]);
    }
  }

  /// The batch and the weights are still there when the backward pass needs them.
  bool is_stashed(const Split::Source& source) const {
    if (source.kind != Kind::input) return source.kind == Kind::output;
    return source.index < own_.received.size() ||
           source_of(source.index).defined_by<Input>()->role == Role::statistic;
  }

  Value stashed_value(const Split::Source& source) const {
    return source.kind == Kind::input ? split_.forward->inputs()[source.index]
                                      : split_.forward->outputs[source.index].value;
  }

  void start() {
    const auto zeros = [&](const TensorType& type) { return full(whole_, type, 0); };
    now_ = {cast(samples_of(whole_), DType::i64), zeros(micro_.outputs[1].value.type())};
    for (const Value x : team_.is_last_stage() ? micro_.output_values() : Values())
      now_.totals.push_back(zeros(x.type()));
    for (const size_t i : own_.statistics)
      now_.statistics.push_back(outer(micro_.updates[i].state));
    for (const Trained& each : trained_)
      now_.accumulators.push_back(zeros(source_of(each.input).type()));
    for (const Split::Source& source : stashed_) {
      const Value x = stashed_value(source);
      now_.rings.push_back(zeros({x.dtype(), with_axis(x.shape(), 0, ring_rows())}));
    }
    for (const size_t i : returned_) now_.pending.push_back(zeros(own_.received[i].type()));
  }

  int64_t ring_rows() const { return std::min(lead_ + 1, count_); }

  /// An input is added on first use, so that this stage never holds the weights of other stages.
  Value outer(Value input) {
    Value& known = outer_[input];
    if (known) return known;
    Input op = *input.defined_by<Input>();
    if (is_cut(input)) op.type.shape[0] *= count_;
    return known = whole_.add_input(input.name(), op);
  }

  void repeat(int64_t trips, std::string name, const std::function<void(Value)>& make_body) {
    if (trips == 0) return;
    body_ = Graph();
    body_.name = std::move(name);
    body_.origin = whole_.origin;
    operands_.clear(), captured_.clear();
    sparse_ = {};
    const Value trip = pass_in(index_constant(whole_, trips));
    const Value goes_on = pass_in(true_constant(whole_));
    now_.for_each([&](Value& x) { x = pass_in(x); });
    make_body(trip);
    body_.outputs.push_back({"", goes_on});
    now_.for_each([&](Value& x) { body_.outputs.push_back({"", x}); });
    sparse_.finish(body_);
    const Values results =
        emit_all(Loop{std::make_shared<const Graph>(std::move(body_))}, operands_);
    auto next = results.begin();
    now_.for_each([&](Value& x) { x = *next++; });
  }

  Value pass_in(Value operand) {
    operands_.push_back(operand);
    return body_.add_input(operand.name(), operand.type());
  }

  /// An input of the micro-batch's graph, in the body, for the micro-batch of this number.
  Value fed(Value input, Value number) {
    for (size_t i = 0; i < own_.statistics.size(); ++i) {
      if (micro_.updates[own_.statistics[i]].state == input) return now_.statistics[i];
    }
    Value& x = captured_[input];
    if (!x) x = pass_in(outer(input));
    if (is_cut(input)) return gather(reshape(x, with_axis(input.shape(), 0, count_)), number, 0);
    return input.name() == prefix::random_seed && count_ > 1 ? mix_key(x, number) : x;
  }

  Values arguments_for(const Stage& stage, Values received, Value number) {
    for (const Value input : stage.sources) received.push_back(fed(input, number));
    return received;
  }

  Value weight_of(Value number) {
    return inline_region(body_, *weighing_.graph, arguments_for(weighing_, {}, number))[0];
  }

  Value factor_for(Value number) {
    return request_.how == Accumulation::sum ? full_like(now_.weight, 1) : weight_of(number);
  }

  Values exchange(int peer, Value sends, const Values& sent, const Values& likes) {
    if (sent.empty() && likes.empty()) return {};
    Values operands = joined({{now_.token, sends}, sent});
    for (const Value x : likes) operands.push_back(full(sends.graph(), x.type(), 0));
    const Values results = emit_all(Exchange{peer, static_cast<int>(sent.size())}, operands);
    now_.token = results[0];
    return {results.begin() + 1, results.end()};
  }

  /// Sends the pending gradients back, and receives values of the types of `likes`.
  Values pass_back(Value sends, const Values& likes) {
    return exchange(team_.rank - 1, sends, now_.pending, likes);
  }

  /// Sends these activations, and with `gets_seeds` receives the gradients of earlier ones.
  Values pass_on(const Values& sent, bool gets_seeds) {
    Values likes;
    for (const size_t i : gets_seeds ? seeded_ : std::vector<size_t>())
      likes.push_back(own_.sent[i]);
    return exchange(team_.rank + 1, true_constant(body_), sent, likes);
  }

  void forward_alone(Value number) {
    const Values received = exchange(team_.rank - 1, true_constant(body_), {}, own_.received);
    pass_on(forward(arguments_for(own_, received, number), number), false);
  }

  void forward_and_backward(Value trip) {
    const Value number = trip + lead_;
    const Values arguments = arguments_for(own_, pass_back(less(0, trip), own_.received), number);
    if (team_.is_last_stage()) return run_through(arguments, number);
    backward(pass_on(forward(arguments, number), true), trip);
  }

  void backward_alone(Value number) {
    backward(pass_on({}, true), number);
    pass_back(true_constant(body_), {});
  }

  /// Returns what is to be sent on.
  Values forward(const Values& arguments, Value number) {
    const Graph& graph = stashed_.empty() ? *own_.graph : *split_.forward;
    const Values results = inline_region(body_, graph, arguments);
    for (size_t i = 0; i < stashed_.size(); ++i) {
      const auto [kind, index] = stashed_[i];
      now_.rings[i] = emit(SetRow{}, now_.rings[i], number % ring_rows(),
                           kind == Kind::input ? arguments[index] : results[index]);
      name_after(now_.rings[i], stashed_prefix, stash_names_[i]);
    }
    take_in(results, number);
    return {results.begin(), results.begin() + std::ssize(own_.sent)};
  }

  static void name_after(Value x, std::string_view kind, const std::string& name) {
    if (!name.empty()) x.suggest_name(prefixed(kind, name));
  }

  void take_in(const Values& results, Value number) {
    now_.weight = now_.weight + weight_of(number);
    for (size_t i = 0; i < now_.totals.size(); ++i)
      now_.totals[i] =
          now_.totals[i] + (i > 0 ? results[i] : times(results[i], factor_for(number)));
    std::copy_n(results.begin() + std::ssize(own_.sent) + std::ssize(now_.totals),
                now_.statistics.size(), now_.statistics.begin());
  }

  void backward(const Values& seeds, Value number) {
    Values arguments;
    for (size_t ring = 0; const Split::Source& source : split_.sources) {
      if (source.kind == Kind::seed) {
        arguments.push_back(seeds[std::ranges::find(seeded_, source.index) - seeded_.begin()]);
      } else if (is_stashed(source)) {
        arguments.push_back(gather(now_.rings[ring], number % ring_rows(), 0));
        name_after(arguments.back(), restored_prefix, stash_names_[ring++]);
      } else {
        arguments.push_back(fed(source_of(source.index), number));
      }
    }
    const Values results = inline_region(body_, *split_.backward, arguments);
    Gradients gradients(own_.graph->inputs().size());
    for (size_t i = 0; i < results.size(); ++i) gradients[split_.targets[i]] = results[i];
    hand_in(gradients, number);
  }

  /// The last stage stashes nothing. In one graph, its loss and that loss's gradient can be fused.
  void run_through(const Values& arguments, Value number) {
    const Values results = inline_region(body_, *own_.graph, arguments);
    const Value scale = request_.loss_scale ? fed(request_.loss_scale, number) : Value();
    Values variables;
    for (const size_t i : split_.targets) variables.push_back(arguments[i]);
    const Value loss = scale ? results[0] * cast(scale, results[0].dtype()) : results[0];
    const Gradients found = differentiate(loss, variables);
    Gradients gradients(arguments.size());
    for (size_t i = 0; i < found.size(); ++i)
      gradients[split_.targets[i]] = found[i] ? found[i] : full_like(variables[i], 0);
    take_in(results, number);
    hand_in(gradients, number);
  }

  /// `gradients` has one entry for each of the stage's inputs.
  void hand_in(const Gradients& gradients, Value number) {
    for (size_t i = 0; i < returned_.size(); ++i) now_.pending[i] = gradients[returned_[i]];
    const Value factor = factor_for(number);
    for (size_t i = 0; i < trained_.size(); ++i) {
      const Value gradient = gradients[trained_[i].input];
      if (!gradient) continue;
      Value& total = now_.accumulators[i];
      total = sparse_.add(total, gradient, cast(factor, gradient.dtype()));
      name_after(total, prefix::accumulator, source_of(trained_[i].input).name());
    }
  }

  PipelineEnds finish() {
    const Value one = full_like(now_.weight, 1);
    const Value share = request_.how == Accumulation::sum ? one : mean_or_zero(one, now_.weight);
    const auto mean = [&](Value total) { return total * cast(share, total.dtype()); };
    for (size_t i = 0; const auto& [name, x] : micro_.outputs) {
      const Value total = now_.totals.empty() ? full(whole_, x.type(), 0) : now_.totals[i];
      whole_.outputs.push_back({name, i == 0 ? mean(total) : i == 1 ? now_.weight : total});
      ++i;
    }
    for (const Update& update : micro_.updates)
      whole_.updates.push_back({outer(update.state), full(whole_, update.state.type(), 0)});
    for (size_t i = 0; i < own_.statistics.size(); ++i)
      whole_.updates[own_.statistics[i]].value = now_.statistics[i];

    PipelineEnds ends = {now_.token};
    for (size_t i = 0; i < trained_.size(); ++i) {
      ends.weights.push_back(
          {outer(source_of(trained_[i].input)), mean(now_.accumulators[i]), trained_[i].holders});
    }
    whole_.origin = nullptr;
    return ends;
  }

  const Graph& micro_;
  const PipelineRequest& request_;
  const RankLayout& team_;
  int64_t count_;
  std::vector<Stage> stages_;
  const Stage& own_;
  /// The forward passes that come before the first backward one.
  int64_t lead_;
  /// This graph computes a micro-batch's weight in the loss.
  Stage weighing_;

  Split split_;
  std::vector<Trained> trained_;
  std::vector<Split::Source> stashed_;
  std::vector<std::string> stash_names_;
  /// The received values whose gradients go back, and the sent ones whose gradients come.
  std::vector<size_t> returned_, seeded_;

  Graph whole_, body_;
  /// These map an input of the micro-batch's graph to the whole graph's input, and to the body's.
  std::unordered_map<Value, Value> outer_, captured_;
  Values operands_;
  Carried now_;
  SparseSums sparse_;
};

}  // namespace

PipelineEnds loop_over_stage(Graph& graph, const PipelineRequest& request) {
  const Graph micro = std::move(graph);
  return StageLoops(micro, request).build(graph);
}

}  // namespace taut
