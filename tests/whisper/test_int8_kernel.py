import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper

from voxfleet_services.nn.onnx_export import Int8Linear


def test_the_largest_inputs_do_not_overflow_the_kernel():
    torch.manual_seed(0)
    weight = Int8Linear(torch.randn(48, 63), None).weight.numpy()
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["x", "weight"], ["y"])],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, None)],
        [helper.make_tensor_value_info("y", TensorProto.INT32, None)],
        [numpy_helper.from_array(weight, "weight")],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 20)])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    assert np.abs(weight).max() > 100
    for rows in (1, 9):
        x = np.full((rows, len(weight)), 255, np.uint8)
        assert np.array_equal(session.run(None, {"x": x})[0], x.astype(int) @ weight)
