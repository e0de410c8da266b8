"""ONNX's own tests of each operator that the plug-in takes."""

import unittest
import warnings

import numpy
import onnx
import onnx.backend.test.case.node
import onnxruntime
import onnxruntime_ep_stemk as stemk

# From which input on an operator needs constants. The tests give everything as inputs.
CONSTANT_FROM = {
    **dict.fromkeys(["Add", "Sum", "Sub", "Mul", "Concat", "LayerNormalization"], 99),
    **dict.fromkeys(["Conv", "ConvTranspose", "MatMul", "Gemm", "LSTM", "GRU", "Div", "PRelu"], 1),
    **dict.fromkeys(["Relu", "LeakyRelu", "Elu", "Sigmoid", "Tanh", "Softsign", "Gelu", "Clip"], 1),
    **dict.fromkeys(["HardSwish", "HardSigmoid", "Softmax", "RMSNormalization"], 1),
    **dict.fromkeys(["InstanceNormalization", "BatchNormalization", "Pad", "Slice", "Split"], 1),
    **dict.fromkeys(["Transpose", "Reshape", "Squeeze", "Unsqueeze", "Gather"], 1),
}
# A case may be left to ONNX Runtime only for one of these, which the manual lists.
LIMITS = {
    "it steps backwards, or very far",
    "its weights are not one matrix",
    "it lists its axes",
    "it resets its state before the product, unlike PyTorch",
    "its sequences have lengths of their own",
    "its gates are not the usual ones",
    "it runs only backwards",
    "it wraps round",
    "its last cell state is read",
    "its slopes vary along several axes",
    "its bounds are not in order",
    "it does not pick one fixed index",
    "its shape is empty",
    "its statistics are read",
}


def with_constants(case):
    """The model, what it is fed and what it gives. Statistics of normalisations are left out."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    graph = model.graph
    inputs, outputs = case.data_sets[0]
    feed = {info.name: numpy.asarray(x) for info, x in zip(graph.input, inputs, strict=True)}
    for name in filter(None, graph.node[0].input[CONSTANT_FROM[graph.node[0].op_type] :]):
        graph.initializer.append(onnx.numpy_helper.from_array(feed.pop(name), name))
        graph.input.remove(next(info for info in graph.input if info.name == name))
    if graph.node[0].op_type == "LayerNormalization":
        del graph.output[1:]
    # The tests use the newest versions, which ONNX Runtime may not have yet.
    model.ir_version = min(model.ir_version, 11)
    model.opset_import[0].version = min(model.opset_import[0].version, 23)
    return model.SerializeToString(), feed, outputs[: len(graph.output)]


def is_ours(case):
    graph = case.model.graph
    return (
        len(graph.node) == 1
        and graph.node[0].op_type in CONSTANT_FROM
        and graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    )


class NodeTests(unittest.TestCase):
    def test_each_operator_runs_on_stemk_and_gives_what_onnx_expects(self):
        with warnings.catch_warnings(action="ignore"):
            cases = list(filter(is_ours, onnx.backend.test.case.node.collect_testcases(None)))
        taken = set()
        for case in cases:
            model, feed, expected = with_constants(case)
            with self.subTest(case.name):
                try:
                    onnxruntime.InferenceSession(model)
                except Exception:
                    self.skipTest("ONNX Runtime cannot load it")
                decisions = stemk.explain(model, take="all")
                if reasons := {decision.reason for decision in decisions} - {""}:
                    self.assertLessEqual(reasons, LIMITS)
                    continue
                options = onnxruntime.SessionOptions()
                options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
                devices = onnxruntime.get_ep_devices()
                ours = [device for device in devices if device.ep_name == stemk.get_ep_name()]
                options.add_provider_for_devices(ours, {"take": "all"})
                results = onnxruntime.InferenceSession(model, options).run(None, feed)
                for result, wanted in zip(results, expected, strict=True):
                    numpy.testing.assert_allclose(result, wanted, 1e-4, 2e-6, strict=True)
                taken.update(decision.operator for decision in decisions)
        # ONNX's cases of these two are all beyond the limits, so model_test.py has them.
        self.assertEqual(set(CONSTANT_FROM) - taken - {"GRU", "Gather"}, set())
