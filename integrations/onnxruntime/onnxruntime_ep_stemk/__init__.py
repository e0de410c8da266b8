"""stemk as an execution provider of ONNX Runtime 1.24 or later."""

import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Model = str | os.PathLike[str] | bytes


def get_library_path() -> str:
    """For onnxruntime.register_execution_provider_library, and for programs in other languages."""
    folder = Path(__file__).resolve().parent.with_name(".onnxruntime_ep_stemk.mesonpy.libs")
    return str(next(folder.glob("*onnxruntime_ep_stemk.*")))


def get_ep_name() -> str:
    return "StemkExecutionProvider"


def get_ep_names() -> list[str]:
    return [get_ep_name()]


def session(model: Model, options: Any = None, **provider_options: str | int) -> Any:
    """An onnxruntime.InferenceSession that runs what it can on stemk.

    It adds the provider to `options`, which are onnxruntime.SessionOptions.
    """
    import onnxruntime

    def devices(name: str = get_ep_name()) -> list[Any]:
        return [d for d in onnxruntime.get_ep_devices() if d.ep_name == name]

    if not devices():
        onnxruntime.register_execution_provider_library("stemk", get_library_path())
    options = options or onnxruntime.SessionOptions()
    settings = {"threads": options.intra_op_num_threads} | provider_options
    options.add_provider_for_devices(devices(), {k: str(v) for k, v in settings.items()})
    # Unless its own provider is named too, ONNX Runtime warns of the nodes that are left to it.
    options.add_provider_for_devices(devices("CPUExecutionProvider"), {})
    # On an error, ONNX Runtime would otherwise go on without the provider.
    return onnxruntime.InferenceSession(model, options, enable_fallback=0)


@dataclass
class Decision:
    operator: str
    node: str
    reason: str
    """Why the node is left to ONNX Runtime, or nothing if stemk takes it."""


def explain(model: Model, **provider_options: str | int) -> list[Decision]:
    """What becomes of each node, from the log. Meanwhile it holds the process's standard error."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 1
    with tempfile.TemporaryFile() as log:
        standard_error = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            session(model, options, **provider_options)
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
        log.seek(0)
        text = log.read().decode(errors="replace")
    # ONNX Runtime may ask more than once, and the last answer holds.
    lines = re.findall(
        r'stemk (?:takes|leaves) (\S+) "((?:[^"\\]|\\.)*)"(?:: ([^\x1b\n]*))?',
        text.rpartition("stemk divides")[2],
    )
    return [Decision(*line) for line in lines]
