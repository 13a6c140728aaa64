"""Small models that bear the marks of an exporter."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def written_by(producer, model):
    proto = onnx.load_from_string(model)
    proto.producer_name = producer
    return proto.SerializeToString()


def node(op, inputs, output, name="", call="", **attributes):
    """`call` is what dynamo records, such as "mul.Tensor(%x, %p_w)"."""
    made = helper.make_node(op, inputs.split(), [output], name, **attributes)
    if call:
        target, arguments = call.split("(", 1)
        text = f"call_function[target=torch.ops.aten.{target}](args = ({arguments}, kwargs = {{}})"
        made.metadata_props.add(key="pkg.torch.onnx.fx_node", value=f"%{output} : {text}")
    return made


def exported(producer, nodes, weights, x=("n", 4), parameters=None, folded=None, opset=18):
    """From the input "x" to the output "y". `parameters` and `folded` are dynamo's metadata."""
    arrays = {name: np.asarray(w) for name, w in weights.items()}
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [
            numpy_helper.from_array(np.float32(w) if w.dtype == np.float64 else w, name)
            for name, w in arrays.items()
        ],
    )
    if parameters:
        lines = [f"p_{name.replace('.', '_')}: PARAMETER target='{name}'" for name in parameters]
        key = "pkg.torch.export.ExportedProgram.graph_signature"
        graph.metadata_props.add(key=key, value="\n".join(lines))
    for name, origins in (folded or {}).items():
        value = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, arrays[name].shape)
        value.metadata_props.add(key="pkg.onnxscript.optimizer.folded_from", value=repr(origins))
        graph.value_info.append(value)
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10, producer_name=producer)
    return model.SerializeToString()
