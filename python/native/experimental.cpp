#include "taut/experimental.hpp"

#include <nanobind/make_iterator.h>
#include <nanobind/operators.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"

namespace taut::python {
namespace {

using namespace experimental;

void bind_lineage(nb::module_& module) {
  record<Lineage>(module, "Lineage", "What one tensor has to do with a model's weights.")
      .def_ro("tensor", &Lineage::tensor)
      .def_ro("root", &Lineage::root, "The initializer that it is, reshapes or transposes, or ''.")
      .def_ro("computed_from", &Lineage::computed_from,
              "Without a root: a weight that it depends on, if no input plays a part.")
      .def_ro("views", &Lineage::views, "The other tensors with this root.")
      .def_ro("readers", &Lineage::readers, "The nodes that read any of them.")
      .def_ro("is_tied_embedding", &Lineage::is_tied_embedding)
      .def_ro("gradient", &Lineage::gradient, "The name to fetch, or ''.")
      .def_ro("state", &Lineage::state, "The root's optimizer state in a checkpoint.");
  module.def("lineage", lineage, without_gil());
}

template <class Id>
void bind_id(nb::module_& module, const char* name, const char* field, int Id::*index,
             const char* doc) {
  record<Id>(module, name, doc)
      .def(nb::init<int, int>(), nb::arg("graph"), nb::arg(field))
      .def_ro("graph", &Id::graph)
      .def_ro(field, index)
      .def(nb::self == nb::self)  // NOLINT(misc-redundant-expression)
      .def("__hash__", [index](const Id& id) { return int64_t{id.graph} << 32 | id.*index; });
}

void bind_records(nb::module_& module) {
  bind_id(module, "OpId", "op", &OpId::op, "An op, by its graph and its place there.");
  bind_id(module, "TensorId", "tensor", &TensorId::tensor, "A piece of memory of one graph.");

  nb::enum_<Context>(module, "Context", "The phase of a run that an op belongs to.")
      .value("weights_from_host", Context::weights_from_host)
      .value("optimizer_from_host", Context::optimizer_from_host)
      .value("normal", Context::normal)
      .value("accumulate_outer", Context::accumulate_outer)
      .value("weights_to_host", Context::weights_to_host);

  record<ScheduleNode>(module, "ScheduleNode", "One position of a schedule.")
      .def_prop_ro(
          "kind", [](const ScheduleNode& node) { return std::string(name_of(node.kind)); },
          "'normal', 'enter', 'exit', 'copy_input', 'copy_output', 'copy_modified' or "
          "'copy_loop_carried'.")
      .def_ro("op", &ScheduleNode::op)
      .def_ro("index", &ScheduleNode::index, "Which input, output or carried value a copy moves.")
      .def_ro("branch", &ScheduleNode::branch, "0, or 1 in the bracket of an else branch.")
      .def_ro("is_duplicate", &ScheduleNode::is_duplicate, "In the second pass over a loop's body.")
      .def_ro("consumes", &ScheduleNode::consumes)
      .def_ro("produces", &ScheduleNode::produces);

  record<PartItem>(module, "PartItem", "An op, or a piece of a call.")
      .def_prop_ro(
          "kind", [](const PartItem& item) { return std::string(name_of(item.kind)); },
          "'op', 'copy_input', 'copy_output', 'copy_modified' or 'call_part'.")
      .def_ro("op", &PartItem::op)
      .def_ro("index", &PartItem::index, "What is copied, or which part of the callee runs.")
      .def_ro("part", &PartItem::part, "The part of its own graph that it lies in.");
}

void bind_schedule(nb::module_& module) {
  using namespace nb::literals;
  const auto node_at = [](const Schedule& schedule, int64_t position) {
    const int64_t size = std::ssize(schedule.nodes());
    if (position < -size || position >= size) throw nb::index_error("no such position");
    return schedule.nodes()[position < 0 ? position + size : position];
  };
  nb::class_<Schedule>(module, "Schedule",
                       "A sequence of nodes: a program's ops in the order in which they run.")
      .def("__len__", [](const Schedule& schedule) { return schedule.nodes().size(); })
      .def("__getitem__", node_at)
      .def(
          "__iter__",
          [](const Schedule& schedule) {
            return nb::make_iterator<nb::rv_policy::copy>(
                nb::type<Schedule>(), "Iterator", schedule.nodes().begin(), schedule.nodes().end());
          },
          nb::keep_alive<0, 1>())
      .def("__str__", &Schedule::to_string)
      .def("call_stack", &Schedule::call_stack, "position"_a)
      .def("position_of", &Schedule::position_of, "call_stack"_a)
      .def("partner", &Schedule::partner, "position"_a)
      .def("call_sites", &Schedule::call_sites, "graph"_a)
      .def("callees", &Schedule::callees, "op"_a)
      .def("span_of", &Schedule::span_of, "context"_a)
      .def("bytes", &Schedule::bytes, "tensor"_a)
      .def("uses", &Schedule::uses, "tensor"_a)
      .def("modifies", &Schedule::modifies, "position"_a, "tensor"_a)
      .def("overwrites", &Schedule::overwrites, "position"_a, "tensor"_a)
      .def("liveness", &Schedule::liveness, "tensor"_a)
      .def("graph_count", &Schedule::graph_count)
      .def("part_count", &Schedule::part_count, "graph"_a)
      .def("parts_of", &Schedule::parts_of, "op"_a)
      .def("items", nb::overload_cast<int>(&Schedule::items, nb::const_), "graph"_a)
      .def("items", nb::overload_cast<OpId>(&Schedule::items, nb::const_), "call"_a)
      .def("name", nb::overload_cast<int>(&Schedule::name, nb::const_), "graph"_a)
      .def("name", nb::overload_cast<OpId>(&Schedule::name, nb::const_), "op"_a)
      .def("name", nb::overload_cast<TensorId>(&Schedule::name, nb::const_), "tensor"_a)
      .def("find_tensors", &Schedule::find_tensors, "name"_a)
      .def("tensors", &Schedule::tensors, "name"_a)
      .def("describe_parts", &Schedule::describe_parts)
      .def("describe_tensor", &Schedule::describe_tensor, "name"_a);

  module.def("schedule", schedule, "plan"_a, without_gil(),
             "The schedule of the program that a plan describes.");
}

void bind_names(nb::module_& module) {
  using namespace nb::literals;
  record<GradientScopes>(module, "GradientScopes",
                         "Maps names between a forward graph and its backward graph.")
      .def(nb::init<std::string, std::string>(), "forward"_a, "backward"_a)
      .def_ro("forward", &GradientScopes::forward)
      .def_ro("backward", &GradientScopes::backward)
      .def("forward_to_gradient", &GradientScopes::forward_to_gradient, "name"_a)
      .def("gradient_to_forward", &GradientScopes::gradient_to_forward, "name"_a)
      .def("forward_to_clone", &GradientScopes::forward_to_clone, "name"_a)
      .def("clone_to_forward", &GradientScopes::clone_to_forward, "name"_a);
  record<ReservedPrefix>(module, "ReservedPrefix", "The start of the names of one kind of tensor.")
      .def_ro("prefix", &ReservedPrefix::prefix)
      .def_ro("group", &ReservedPrefix::group);
  module.def("reserved_prefixes", [] { return reserved_prefixes(); });
  module.def("strip_prefixes", strip_prefixes, "name"_a);
  module.def("gradient_name", gradient_name, "name"_a);
  module.def("edge_gradient_name", edge_gradient_name, "op"_a, "operand"_a);
  module.def("recomputed_name", recomputed_name, "name"_a);
  module.def("scoped", scoped, "scope"_a, "name"_a);
  module.def("backward_graph_name", backward_graph_name, "forward"_a);
}

}  // namespace

void bind_experimental(nb::module_& module) {
  record<SupportedOp>(module, "SupportedOp", "An ONNX op that Taut imports.")
      .def_ro("name", &SupportedOp::name)
      .def_ro("family", &SupportedOp::family)
      .def_ro("since_opset", &SupportedOp::since_opset);
  module.def("supported_ops", supported_ops);
  module.def("tensor_types", tensor_types, without_gil());
  bind_lineage(module);
  bind_records(module);
  bind_schedule(module);
  bind_names(module);
}

}  // namespace taut::python
