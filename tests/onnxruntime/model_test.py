"""Small models, with and without the plug-in."""

import concurrent.futures
import ctypes
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy
import onnx
import onnx.parser
import onnxruntime
import onnxruntime_ep_stemk as stemk

RANDOM = numpy.random.default_rng(0)


def noise(*shape):
    return RANDOM.uniform(-1, 1, shape).astype("float32")


def weights(*shape):
    return noise(*shape) / numpy.float32(numpy.sqrt(numpy.prod(shape[1:])))


def model_of(text, opset=17, **constants):
    """From ONNX's text form. Python's floats become float32, and its integers int64."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> test {text}')
    for name, value in constants.items():
        array = numpy.asarray(value)
        array = array.astype("float32") if array.dtype.kind == "f" else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model.SerializeToString()


def after_conv(body, opset=17, **constants):
    """`body` makes `y` of `h`, which is [N, 8, T]."""
    text = (
        "(float[N, 4, T] x) => (float[?, ?, ?] y) { h = Conv <pads = [1, 1]> (x, w) " + body + "}"
    )
    return model_of(text, opset, w=weights(8, 4, 3), **constants)


def left(model):
    return [decision.operator for decision in stemk.explain(model) if decision.reason]


def resident_megabytes():
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


class ModelTest(unittest.TestCase):
    def check(self, model, *feeds, leaves=()):
        """One session serves all the feeds in turn, so the first is what it plans for."""
        self.assertCountEqual(left(model), leaves)
        plain, ours = onnxruntime.InferenceSession(model), stemk.session(model)
        for feed in feeds:
            for got, expected in zip(ours.run(None, feed), plain.run(None, feed), strict=True):
                numpy.testing.assert_allclose(got, expected, 1e-4, 2e-5, strict=True)

    def check_lengths(self, model, leaves=()):
        feeds = ({"x": noise(n, 4, t)} for n, t in ((1, 20), (3, 700), (2, 3), (1, 20)))
        self.check(model, *feeds, leaves=leaves)


class Patterns(ModelTest):
    def test_activations_in_each_spelling(self):
        numbers = {"half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "c": 0.044715}
        numbers |= {"root": 2**0.5, "k": (2 / numpy.pi) ** 0.5, "a": 1.5 + noise(1, 8, 1)}
        numbers |= {"b": 1.5 + noise(8, 1), "mean": noise(8, 1)}
        erf = "d = Div(h, root) e = Erf(d) s = Add(e, one) "
        tanh = "t = Tanh(u) s = Add(one, t) m = Mul(h, half) y = Mul(m, s)"
        sine = "p = Mul(a, h) s = Sin(p) "
        for body in (
            erf + "m = Mul(h, s) y = Mul(m, half)",
            erf + "m = Mul(half, s) y = Mul(m, h)",
            erf + "m = Mul(h, s) n = Div(m, two) y = Mul(n, b)",
            "p = Pow(h, three) q = Mul(p, c) r = Add(h, q) u = Mul(r, k) " + tanh,
            "p = Mul(h, c) q = Mul(p, h) r = Add(one, q) v = Mul(h, k) u = Mul(v, r) " + tanh,
            "s = Sigmoid(h) y = Mul(s, h)",
            sine + "q = Pow(s, two) r = Mul(b, q) y = Add(h, r)",
            sine + "q = Mul(s, s) r = Div(q, a) y = Add(r, h)",
        ):
            with self.subTest(body):
                used = {
                    name: value
                    for name, value in numbers.items()
                    if f"{name}," in body or f"{name})" in body
                }
                self.check_lengths(after_conv(body, **used))

    def test_a_near_miss_is_not_recognised(self):
        body = "d = Div(h, root) e = Erf(d) s = Add(e, one) m = Mul(h, s) y = Mul(m, half)"
        model = after_conv(body, root=1.4, one=1.0, half=0.5)
        self.assertIn("Erf", left(model))
        model = after_conv(
            body.replace("y =", "g =") + " y = Add(g, e)", root=2**0.5, one=1.0, half=0.5
        )
        self.check_lengths(model, leaves=["Erf", "Add", "Add", "Mul", "Mul"])

    def test_gates(self):
        self.check_lengths(after_conv("a, b = Split <axis = 1> (h) s = Sigmoid(b) y = Mul(a, s)"))
        halves = "a = Slice(h, i0, i4, i1) b = Slice(h, i4, i8, i1) "
        for rest in ("t = Tanh(a) s = Sigmoid(b) ", "t = Tanh(b) s = Sigmoid(a) "):
            self.check_lengths(
                after_conv(halves + rest + "y = Mul(s, t)", i0=[0], i1=[1], i4=[4], i8=[8])
            )

    def test_normalisations(self):
        scaled = "v = ReduceMean <axes = [1]> (q) e = Add(v, eps) r = Sqrt(e) "
        centred = "m = ReduceMean <axes = [1]> (h) d = Sub(h, m) q = Mul(d, d) "
        self.check_lengths(after_conv(centred + scaled + "y = Div(d, r)", eps=1e-3))
        body = "q = Pow(h, two) " + scaled + "i = Reciprocal(r) n = Mul(h, i) y = Mul(g, n)"
        self.check_lengths(after_conv(body, eps=1e-3, two=2.0, g=noise(8, 1)))
        body = (
            "r = Reshape(h, to) n = InstanceNormalization(r, g, b) s = Shape(h) y = Reshape(n, s)"
        )
        self.check_lengths(after_conv(body, to=[0, 2, -1], g=[1.0, 1.0], b=[0.0, 0.0]))

    def test_attention(self):
        text = """(float[N, 2, Q, 8] q, float[N, 2, K, 8] k, float[N, 1, 1, K] mask) => (float[N, 2, Q, 8] y) {
            t = Transpose <perm = [0, 1, 3, 2]> (k) p = MatMul(q, t) d = Div(p, c) s = Add(mask, d)
            w = Softmax <axis = 3> (s) y = MatMul(w, k) }"""
        feeds = []
        for n, queries, keys in ((1, 5, 9), (2, 70, 300)):
            mask = numpy.where(noise(n, 1, 1, keys) > 0, 0, numpy.finfo("float32").min)
            mask[-1] = mask.min()  # A padded item of a batch hides every key.
            feeds.append({"q": noise(n, 2, queries, 8), "k": noise(n, 2, keys, 8), "mask": mask})
        self.check(model_of(text, 11, c=3.0), *feeds)
        # The mask's batch can be the only one.
        text = text.replace("[N, 1, 1, K]", "[M, 1, 1, K]").replace(
            "[N, 2, Q, 8] y", "[?, 2, Q, 8] y"
        )
        self.check(model_of(text, 11, c=3.0), feeds[0], feeds[0] | {"mask": noise(3, 1, 1, 9)})

    def test_zeros_that_are_added_do_not_cut_a_part(self):
        self.check_lengths(after_conv("s = Shape(h) z = ConstantOfShape(s) y = Add(h, z)"))

    def test_a_gemm_between_reshapes_is_one_layer(self):
        text = """(float[N, 3, 64] x) => (float[N, 3, 5] y) {
            r = Reshape(x, rows) g = Gemm(r, w, b) y = Reshape(g, back) }"""
        model = model_of(text, rows=[-1, 64], back=[-1, 3, 5], w=weights(64, 5), b=noise(5))
        self.check(model, {"x": noise(1, 3, 64)}, {"x": noise(7, 3, 64)})

    def test_weight_normalisation(self):
        text = """(float[N, 4, T] x) => (float[N, 8, ?] y) {
            n = ReduceL2 <axes = [1, 2]> (v) u = Div(v, n) w = Mul(u, g) y = Conv(x, w) }"""
        self.check_lengths(model_of(text, v=noise(8, 4, 3), g=noise(8, 1, 1)))


class Layers(ModelTest):
    def test_padding_rules(self):
        for layer in ("Conv", "ConvTranspose"):
            for rule in ("SAME_UPPER", "SAME_LOWER", "VALID"):
                for taps, stride in ((2, 1), (3, 2), (1, 2)):
                    text = f"""(float[N, 4, T] x) => (float[N, 4, ?] y) {{
                        y = {layer} <auto_pad = "{rule}", strides = [{stride}]> (x, w) }}"""
                    with self.subTest(text, taps=taps):
                        self.check_lengths(model_of(text, w=weights(4, 4, taps)))

    def test_recurrent_layers_take_any_batch_and_length(self):
        for layer, gates, more in (("LSTM", 4, ""), ("GRU", 3, ", linear_before_reset = 1")):
            for direction, count in (("forward", 1), ("bidirectional", 2)):
                text = f"""(float[T, N, 5] x) => (float[T, {count}, N, 6] y, float[{count}, N, 6] last) {{
                    y, last = {layer} <hidden_size = 6, direction = "{direction}"{more}> (x, w, r, b) }}"""
                sizes = {"w": (6 * gates, 5), "r": (6 * gates, 6), "b": (12 * gates,)}
                model = model_of(text, **{k: noise(count, *size) / 2 for k, size in sizes.items()})
                with self.subTest(text):
                    self.check(model, {"x": noise(4, 1, 5)}, {"x": noise(50, 70, 5)})

    def test_a_state_that_the_caller_gives_is_left(self):
        text = """(float[T, 1, 5] x, float[1, 1, 6] h) => (float[T, 1, 1, 6] y) {
            y = LSTM <hidden_size = 6> (x, w, r, "", "", h) }"""
        model = model_of(text, w=noise(1, 24, 5), r=noise(1, 24, 6))
        self.check(model, {"x": noise(4, 1, 5), "h": noise(1, 1, 6)}, leaves=["LSTM"])

    def test_padding_modes(self):
        for mode in ("constant", "reflect", "edge"):
            body = f'y = Pad <mode = "{mode}"> (h, pads)'
            self.check_lengths(after_conv(body, pads=[0, 0, 2, 0, 0, 1]))

    def test_views(self):
        body = "u = Unsqueeze(h, ends) s = Squeeze(u, first) y = Gather <axis = -1> (s, last)"
        self.check_lengths(after_conv(body, ends=[0, -1], first=[0], last=-1))

    def test_what_would_not_gain_is_left(self):
        tiny = model_of("(float[1, 4] x) => (float[1, 4] y) { y = MatMul(x, w) }", w=noise(4, 4))
        self.check(tiny, {"x": noise(1, 4)}, leaves=["MatMul"])
        self.check(model_of("(float[N] x) => (float[N] y) { y = Tanh(x) }"), leaves=["Tanh"])

    def test_a_path_may_leave_and_come_back(self):
        body = "e = Exp(h) g = Conv(e, v) c = Cos(g) s = Add(g, h) t = Mul(s, c) y = Conv(t, v)"
        self.check_lengths(after_conv(body, v=weights(8, 8, 1)), leaves=["Exp", "Cos"])

    def test_branches_and_weights_that_can_be_replaced_are_left(self):
        text = """(float[N, 4, T] x, bool flag, float[8, 8, 1] v) => (float[N, 8, ?] y) { h = Conv(x, w) g = Conv(h, v)
            y = If (flag) <then_branch = a () => (float[?, ?, ?] p) { p = Conv(x, w) },
                           else_branch = b () => (float[?, ?, ?] q) { q = Add(h, g) }> }"""
        model = model_of(text, w=weights(8, 4, 3), v=weights(8, 8, 1))
        feeds = [
            {"x": noise(1, 4, 9), "flag": numpy.array(flag), "v": noise(8, 8, 1)}
            for flag in (True, False)
        ]
        self.check(model, *feeds, leaves=["Conv", "If"])


class Runs(ModelTest):
    def test_any_operand_may_be_the_one_that_broadcasts(self):
        text = """(float[A, 4, B] x, float[C, 8, D] z) => (float[?, 8, ?] y) {
            h = Conv <pads = [1, 1]> (x, w) s = Add(h, z) t = Tanh(s) y = Add(t, z) }"""
        sizes = (
            (1, 1, 1, 1),
            (2, 90, 2, 90),
            (1, 1, 3, 50),
            (3, 1, 1, 7),
            (2, 9, 1, 1),
            (0, 5, 1, 5),
        )
        feeds = ({"x": noise(a, 4, b), "z": noise(c, 8, d)} for a, b, c, d in sizes)
        self.check(model_of(text, w=weights(8, 4, 3)), *feeds)

    def test_a_rank_may_change(self):
        text = "(float[N, T, 64] x) => (float[] y) { s = Squeeze(x) y = MatMul(s, w) }"
        feeds = ({"x": noise(n, t, 64)} for n, t in ((1, 5), (2, 5), (1, 1)))
        self.check(model_of(text, w=weights(64, 32)), *feeds, leaves=["Squeeze"])

    def test_threads_share_a_session_and_change_no_bit(self):
        model = model_of(
            "(float[1, 64, T] x) => (float[1, 64, ?] y) { y = Conv(x, w) }", w=weights(64, 64, 7)
        )
        feeds = [{"x": noise(1, 64, 900 + 37 * i)} for i in range(24)]
        results = []
        for threads in (1, 3):
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            session = stemk.session(model, options)
            before = len(os.listdir("/proc/self/task"))
            session.run(None, feeds[0])
            self.assertLessEqual(len(os.listdir("/proc/self/task")), before)
            with concurrent.futures.ThreadPoolExecutor(threads) as pool:
                results.append(list(pool.map(lambda feed, s=session: s.run(None, feed)[0], feeds)))
        for alone, together in zip(*results, strict=True):
            numpy.testing.assert_array_equal(alone, together)

    def test_weights_are_held_once_and_new_lengths_take_no_memory(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            text = "(float[T, 4000] x) => (float[T, 4000] y) { y = MatMul(x, w) }"
            path.write_bytes(model_of(text, w=numpy.ones((4000, 4000), "float32")))
            before = resident_megabytes()
            session = stemk.session(path)
        session.run(None, {"x": noise(30, 4000)})
        planned = resident_megabytes()
        self.assertLess(planned - before, 1.5 * 64)
        for rows in range(1, 30):
            session.run(None, {"x": noise(rows, 4000)})
        self.assertLess(resident_megabytes() - planned, 8)

    def test_each_precision_keeps_its_bound(self):
        x, w = noise(64, 256), weights(256, 256)
        model = model_of("(float[64, 256] x) => (float[64, 256] y) { y = MatMul(x, w) }", w=w)
        for precision, bound in ("fp32", 5e-6), ("reduced", 5e-4), ("int8", 3e-2):
            y = stemk.session(model, precision=precision).run(None, {"x": x})[0]
            self.assertLess(numpy.linalg.norm(y - x @ w), bound * numpy.linalg.norm(y))

    def test_errors_name_their_cause_and_spoil_nothing(self):
        model = model_of(
            "(float[1, C, T] x) => (float[1, 8, ?] y) { y = Conv(x, w) }", w=weights(8, 4, 3)
        )
        for option, cause in (
            ("precision", "exact, fp32, reduced or int8"),
            ("threads", "a number"),
            ("max_isa", "max_isa"),
            ("other", "'other'"),
        ):
            with self.assertRaisesRegex(Exception, cause):
                stemk.session(model, **{option: "wrong"})
        session = stemk.session(model, precision="exact", max_isa="generic")
        for _ in range(2):
            with self.assertRaisesRegex(Exception, "INVALID_ARGUMENT.*channels"):
                session.run(None, {"x": noise(1, 5, 9)})
            self.assertEqual(session.run(None, {"x": noise(1, 4, 9)})[0].shape, (1, 8, 7))


class Package(unittest.TestCase):
    def test_the_library_exports_only_its_entry_points(self):
        command = ["nm", "-D", "--defined-only", "-j", stemk.get_library_path()]
        self.assertCountEqual(
            subprocess.check_output(command).split(), [b"CreateEpFactories", b"ReleaseEpFactory"]
        )

    def test_a_c_program_loads_the_library(self):
        headers = os.environ.get("STEMK_TEST_ORT_HEADERS")
        if not headers:
            self.skipTest("STEMK_TEST_ORT_HEADERS does not name ONNX Runtime's headers")
        library = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*"))
        model, x = after_conv("y = Tanh(h)"), noise(1, 4, 3000)
        with tempfile.TemporaryDirectory() as folder:
            program, path = Path(folder, "program"), Path(folder, "model.onnx")
            path.write_bytes(model)
            Path(folder, "libonnxruntime.so.1").symlink_to(library)
            source = Path(__file__).with_name("program.c")
            flags = ["-std=c23", "-Wall", "-Wextra", "-Werror", f"-Wl,-rpath,{folder}"]
            subprocess.check_call(
                ["cc", *flags, "-isystem", headers, source, library, "-o", program]
            )
            y = subprocess.check_output(
                [program, stemk.get_library_path(), path], input=x.tobytes()
            )
        expected = onnxruntime.InferenceSession(model).run(None, {"x": x})[0]
        numpy.testing.assert_allclose(numpy.frombuffer(y, "float32"), expected.ravel(), 1e-4, 2e-5)

    def test_the_manuals_samples_and_the_comparison_run(self):
        root = Path(__file__).parents[2]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "voice.onnx").write_bytes(after_conv("y = Exp(h)"))
            numpy.savez(Path(folder, "inputs.npz"), x=noise(2, 4, 30000))

            def python(*arguments):
                return subprocess.check_output([sys.executable, *arguments], cwd=folder, text=True)

            for page in ("README.md", "docs/onnxruntime.md"):
                for sample in (root / page).read_text().split("```python\n")[1:]:
                    python("-c", sample.partition("```")[0])
            report = python("-m", "onnxruntime_ep_stemk", "voice.onnx", "--inputs", "inputs.npz")
        self.assertRegex(
            report, r"1 taken: 1 Conv\n +1 left, since stemk has no such operator: 1 Exp"
        )
        self.assertRegex(report, r"x \[2, 4, 30000\]")
        self.assertRegex(report, r"y: (1\d\d dB|the same)")
