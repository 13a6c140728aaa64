"""The compiler's insides, as `taut.experimental` shows them."""

import pytest

import taut
from layered_models import rnn, rnn_batch, transformer, transformer_batch
from taut import experimental
from taut.experimental import CompilerOptions


def plan_of(as_functions=False, layers=12, **options):
    model, loss = transformer(as_functions, layers), taut.CrossEntropy("logits")
    trainer = taut.Trainer(model, loss, experimental=CompilerOptions(**options))
    return trainer.plan(transformer_batch(0))


def graphs_by_name(schedule):
    return {schedule.name(graph): graph for graph in range(schedule.graph_count())}


def test_layers_are_outlined_into_calls_that_modify_their_weights():
    outlined, inlined = plan_of(), plan_of(outline=False)
    assert outlined.steps == inlined.steps == inlined.kernels
    assert 3 * outlined.kernels <= inlined.kernels
    assert outlined.lower_bound_bytes <= 1.03 * inlined.lower_bound_bytes

    schedule = experimental.schedule(outlined)
    (weight,) = (t for t in schedule.tensors("l5_up") if t.graph == 0)
    (write,) = (p for p in schedule.uses(weight) if schedule.modifies(p, weight))
    assert schedule[write].kind == "copy_modified"
    assert schedule.part_count(schedule.callees(schedule[write].op)[0]) > 1
    assert schedule.liveness(weight) == [(0, len(schedule))]


def test_copies_on_enter_and_exit_leave_each_graph_whole():
    schedule = experimental.schedule(plan_of(copies="on_enter_and_exit"))
    assert schedule.graph_count() > 1
    assert {schedule.part_count(graph) for graph in range(schedule.graph_count())} == {1}


def test_the_models_own_functions_can_be_kept_and_share_a_backward_graph():
    schedule = experimental.schedule(plan_of(True, layers=3, inline_calls=False, outline=False))
    graphs = graphs_by_name(schedule)
    assert len(graphs) == schedule.graph_count() == 5
    for name in ("layer", experimental.backward_graph_name("layer")):
        assert len(schedule.call_sites(graphs[name])) == 3

    deepest = next(p for p, node in enumerate(schedule) if node.op.graph == graphs["attend"])
    stack = schedule.call_stack(deepest)
    assert [schedule.name(op.graph) for op in stack] == ["main", "layer", "attend"]
    assert schedule.position_of(stack) == deepest

    scopes = experimental.GradientScopes("layer", "layer_bwd")
    assert schedule.find_tensors("layer/up")
    assert schedule.find_tensors(scopes.forward_to_gradient("layer/up"))
    with pytest.raises(taut.InputError, match="scope"):
        scopes.forward_to_gradient("attend/q")


def test_a_loop_is_seen_twice_between_its_enter_and_its_exit():
    schedule = experimental.schedule(taut.Predictor(rnn(unrolled=False)).plan(rnn_batch(0)))
    (enter,) = (p for p, node in enumerate(schedule) if node.kind == "enter")
    body = [schedule[p] for p in range(enter, schedule.partner(enter))]
    passes = [
        [node.op for node in body if node.kind == "normal" and node.is_duplicate == second]
        for second in (False, True)
    ]
    assert passes[0] == passes[1] != []
    assert schedule.span_of(experimental.Context.normal) == (0, len(schedule) - 1)
    assert schedule.span_of(experimental.Context.weights_to_host) == (-1, -1)


def test_what_does_not_exist_is_an_error():
    schedule = experimental.schedule(plan_of(layers=1))
    with pytest.raises(taut.InputError, match='"nothing"'):
        schedule.tensors("nothing")
    with pytest.raises(taut.InputError, match="no graph 99"):
        schedule.uses(experimental.TensorId(99, 0))
    with pytest.raises(IndexError):
        schedule[len(schedule)]
    with pytest.raises(taut.InputError, match="copies must be one of"):
        plan_of(copies="late")
