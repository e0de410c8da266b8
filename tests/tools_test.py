"""stemk-info and stemk-bench, as a user calls them. The arguments are the two programs."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

INFO, BENCH = sys.argv[1:3]
CONV = '{"op":"conv","input":[1,16,300],"weight":[8,16,3],"pad":[1],"bias":true,"count":2}'
LAYERS = [
    CONV,
    '{"op":"conv_transpose","input":[1,4,5,6],"weight":[4,3,3,3],"stride":2}',
    '{"op":"linear","m":200,"n":100,"k":100}',
    '{"op":"gemm","batch":2,"m":3,"n":4,"k":5,"trans_b":true}',
]


class ToolTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def call(self, *command, **variables):
        clean = {k: v for k, v in os.environ.items() if "STEM" not in k}
        environment = clean | {"STEMK_CACHE_DIR": str(self.folder / "cache")} | variables
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, errors="replace", check=False
        )


class Info(ToolTest):
    def report(self, **variables):
        return json.loads(self.call(INFO, "--json", **variables).stdout)

    def test_every_available_provider_is_healthy_and_the_library_is_silent(self):
        result = self.call(INFO)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        report = self.report()
        self.assertEqual({p["state"] for p in report["providers"]}, {"healthy", "unavailable"})
        self.assertEqual(report["chain"][-1], "cpu")
        self.assertIn("Chain      " + ", ".join(report["chain"]), result.stdout)

    def test_each_listed_device_selects_itself(self):
        for provider in self.report()["providers"]:
            for device in provider["devices"]:
                self.assertEqual(
                    self.report(STEMK_DEVICE_FILTER=device)["chain"], [provider["name"]]
                )

    def test_settings_are_read_and_shown(self):
        variables = {"STEMMER_FORCE_CPU": "1", "STEMK_THREADS": "3", "STEMK_MAX_ISA": "generic"}
        report = self.report(**variables)
        self.assertEqual(
            (report["chain"], report["threads"], report["isa"]), (["cpu"], 3, "generic")
        )
        self.assertLessEqual(variables.items(), report["settings"].items())

    def test_a_bad_setting_gives_its_message(self):
        for value, message in [
            ("gpu", "Unknown execution provider 'gpu' in STEMMER_EP_FORCE"),
            ("coreml", "Failed to activate forced execution provider 'coreml'"),
        ]:
            result = self.call(INFO, STEMMER_EP_FORCE=value)
            self.assertEqual((result.returncode, result.stdout), (1, ""))
            self.assertIn(message, result.stderr)

    def test_the_environment_cannot_lower_onednns_precision(self):
        self.assertEqual(
            self.report(ONEDNN_DEFAULT_FPMATH_MODE="ANY", STEMK_EP_CACHE_BYPASS="1")["chain"],
            self.report()["chain"],
        )

    @unittest.skipUnless(sys.platform == "linux", "it needs a limit on address space")
    def test_every_provider_is_healthy_where_the_threads_do_not_fit(self):
        limited = [
            "sh",
            "-c",
            'ulimit -s 8192; ulimit -v 600000; exec timeout 60 "$0" --json',
            INFO,
        ]
        if self.call(*limited, STEMK_FORCE_CPU="1").returncode != 0:
            self.skipTest("a sanitizer needs more address space")
        for variables in ({"STEMK_THREADS": "128"}, {"STEMK_THREADS": "2", "OMP_STACKSIZE": "1G"}):
            result = self.call(
                *limited, STEMK_EP_DISABLE="cuda", STEMK_EP_CACHE_BYPASS="1", **variables
            )
            self.assertEqual(result.returncode, 0, result.stderr)
            self.assertNotIn("unhealthy", result.stdout)


class Bench(ToolTest):
    def bench(self, text, *arguments, encoding="utf-8"):
        path = self.folder / "mine.jsonl"
        path.write_bytes(text.encode(encoding))
        return self.call(BENCH, path, "-t", "1", "--benchmark_repetitions=1", *arguments)

    def test_the_table_has_each_layer_and_provider(self):
        result = self.bench("\n".join(LAYERS), "--layout", "last")
        self.assertEqual(result.returncode, 0, result.stdout)
        self.assertRegex(result.stdout, r"mine +count +cpu .*auto +GFLOP/s")
        for row in [
            "conv 16>8 @300 k3 +2",
            "convT 4>3 @5x6 k3x3 s2x2 +1",
            "gemm 2x m3 n4 k5 tb +1",
            "products",
            "total",
        ]:
            self.assertRegex(result.stdout, row + r" +[0-9.]+ [um]s")

    def test_each_precision_and_activation_is_timed_with_its_error(self):
        for options, bound in [
            (["--activation", "gelu", "--weights", "fp16"], 5e-6),
            (["--precision", "reduced", "--activation", "tanh"], 5e-4),
            (["--precision", "int8"], 3e-2),
        ]:
            result = self.bench("\n".join(LAYERS), "-p", "cpu", *options)
            self.assertEqual(result.returncode, 0, result.stdout)
            total = next(line for line in result.stdout.splitlines() if line.startswith("total"))
            self.assertTrue(0 < float(total.split()[-1]) < bound, total)

    def test_each_library_is_named_with_its_version_and_instruction_set(self):
        text = self.bench(CONV).stdout
        context = json.loads(self.bench(CONV, "--benchmark_format=json").stdout)["context"]
        for provider in json.loads(self.call(INFO, "--json").stdout)["providers"]:
            if provider["state"] == "healthy" and provider["name"] != "cuda":
                self.assertTrue(provider["version"] and provider["isa"])
                words = f"version {provider['version']}; ISA {provider['isa']}"
                self.assertIn(f"{provider['name']}: {words}\n", text)
                self.assertEqual(context[provider["name"]], words)

    def test_an_output_shorter_than_the_stride_is_right_on_each_provider(self):
        layer = '{"op":"conv_transpose","input":[1,16,1],"weight":[16,8,8],"stride":4,"pad":[3]}'
        result = self.bench(layer, "--layout", "last")
        self.assertEqual(result.returncode, 0, result.stdout)

    def test_json_output_and_filters_work_on_a_file_saved_on_windows(self):
        flags = ["-p", "cpu,auto", "--benchmark_format=json", "--benchmark_filter=linear"]
        runs = json.loads(self.bench("\r\n\r\n".join(LAYERS), *flags, encoding="utf-8-sig").stdout)[
            "benchmarks"
        ]
        self.assertEqual(
            [run["name"].split("/")[2:4] for run in runs],
            [["linear m200 n100 k100", p] for p in ("cpu", "auto")],
        )

    def test_remember_stores_a_winner_where_there_is_a_choice(self):
        self.assertEqual(self.bench(LAYERS[2], "--remember", "-p", "auto").returncode, 0)
        has_choice = len(json.loads(self.call(INFO, "--json").stdout)["chain"]) > 1
        self.assertEqual(len(list(self.folder.glob("cache/*.winner"))), int(has_choice))

    def test_a_bad_line_is_reported_with_its_number(self):
        for line, message in [
            ("{", "invalid JSON"),
            ("[]", "expected a JSON object, got array"),
            ('{"op":"pool"}', '"op": expected conv, conv_transpose, linear or gemm, got "pool"'),
            ('{"op":"linear","m":1,"n":2}', '"k" is missing'),
            ('{"op":"linear","m":1,"n":2,"k":1.5}', '"k": expected a whole number from 1'),
            (
                '{"op":"linear","m":1000000,"n":1000000,"k":1}',
                "expected at most 1073741824 elements",
            ),
            (CONV.replace("pad", "padding"), 'unknown field "padding"'),
            (CONV.replace("[8,16,3]", "[8,15,3]"), "Conv: weights: expected size 16 on axis 1"),
        ]:
            result = self.bench(f"{CONV}\n\n{line}\n")
            self.assertEqual((result.returncode, result.stdout), (1, ""))
            self.assertIn("mine.jsonl: line 3: ", result.stderr)
            self.assertIn(message, result.stderr)

    def test_other_mistakes_are_named(self):
        self.assertIn("UTF-8", self.bench(CONV, encoding="utf-16").stderr)
        self.assertIn("lists no layers", self.bench("\n").stderr)
        self.assertIn("Unknown execution provider 'gpu'", self.bench(CONV, "-p", "gpu").stderr)
        self.assertIn("missing: cannot read", self.call(BENCH, "missing").stderr)
        self.assertNotEqual(self.bench(CONV, "--benchmark_typo").returncode, 0)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
