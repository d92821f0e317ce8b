"""The modules that stand in for onnxruntime's.

Where onnxruntime is installed, its packages of tools lie under them as before, and run their
models on tenfuse. Where it is not, libraries that look for its distribution find one all the same.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType, SimpleNamespace
from typing import Any

from tenfuse.api.session import options
from tenfuse.api.session.exceptions import EXCEPTIONS, HOME
from tenfuse.api.session.inference import PROVIDER, InferenceSession
from tenfuse.api.session.metadata import ModelMetadata, NodeArg
from tenfuse.api.session.values import IOBinding, OrtValue, TypeHelper
from tenfuse.base.errors import InputError

# The release whose interface this follows, for libraries that look.
_INTERFACE_VERSION = "1.32.0"
_CLASSES = (
    *(InferenceSession, IOBinding, OrtValue, NodeArg, ModelMetadata),
    *(options.SessionOptions, options.RunOptions, options.GraphOptimizationLevel),
    *(options.ExecutionMode, options.ExecutionOrder),
)
# These set up logs, telemetry, allocators and libraries that tenfuse does not have.
_WITHOUT_EFFECT = """
    set_default_logger_severity set_default_logger_verbosity set_default_logger_callback
    disable_telemetry_events enable_telemetry_events preload_dlls set_global_thread_pool_sizes
    OrtArenaCfg OrtMemoryInfo create_and_register_allocator create_and_register_allocator_v2
"""


def replace_onnxruntime() -> None:
    """From now on `import onnxruntime` gives tenfuse's sessions. It need not be installed."""
    if present := sys.modules.get("onnxruntime"):
        if getattr(present, "InferenceSession", None) is InferenceSession:
            return
        raise InputError(
            "onnxruntime is already imported, and whatever imported it would go on using it. "
            "Call tenfuse.replace_onnxruntime() before importing such a library"
        )
    real = find_spec("onnxruntime")
    folders = [os.path.dirname(real.origin)] if real and real.origin else []
    native = [os.path.join(folder, "capi") for folder in folders]
    offered = _offered()
    _add("onnxruntime", offered | {"__version__": _INTERFACE_VERSION}, folders)
    _add("onnxruntime.capi", {}, native)
    _add("onnxruntime.capi.onnxruntime_inference_collection", offered)
    for name in (HOME, "onnxruntime.capi._pybind_state"):
        _add(name, offered | EXCEPTIONS | {"__getattr__": lambda name: _native(name, *native)})
    if real and folders:
        sys.modules["onnxruntime"].__file__ = real.origin
    else:
        _add("onnxruntime.transformers", {}, [])
        _add("onnxruntime.transformers.io_binding_helper", {"TypeHelper": TypeHelper})
        sys.meta_path.append(_distribution_finder())


def _offered() -> dict[str, Any]:
    return {
        **{kind.__name__: kind for kind in _CLASSES},
        **dict.fromkeys(_WITHOUT_EFFECT.split(), lambda *arguments, **keywords: None),
        "OrtAllocatorType": SimpleNamespace(ORT_DEVICE_ALLOCATOR=0, ORT_ARENA_ALLOCATOR=1),
        "OrtMemType": SimpleNamespace(CPU_INPUT=-2, CPU_OUTPUT=-1, CPU=-1, DEFAULT=0),
        "get_available_providers": lambda: [PROVIDER],
        "get_all_providers": lambda: [PROVIDER],
        "get_device": lambda: "CPU",
        "get_version_string": lambda: _INTERFACE_VERSION,
        "get_build_info": lambda: "tenfuse, in the place of ONNX Runtime",
    }


def _add(name: str, members: Mapping[str, Any], folders: list[str] | None = None) -> None:
    """With `folders` it is a package, whose other modules are looked for there."""
    spec = ModuleSpec(name, None)
    spec.submodule_search_locations = folders
    sys.modules[name] = module = module_from_spec(spec)
    vars(module).update(members)
    parent, _, own = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], own, module)


def _native(name: str, *folders: str) -> Any:
    """Some tools need routines of onnxruntime's extension, such as that for 4-bit weights."""
    if name.startswith("__") or not (extension := _extension(folders)):
        raise AttributeError(f"{name!r} is not part of what tenfuse offers as onnxruntime")
    return getattr(extension, name)


@cache
def _extension(folders: tuple[str, ...]) -> ModuleType | None:
    if not ((spec := PathFinder.find_spec(HOME, folders)) and spec.loader):
        return None
    own = sys.modules.pop(HOME)  # Loading it takes that place.
    try:
        spec.loader.exec_module(module := module_from_spec(spec))
    finally:
        sys.modules[HOME] = own
    return module


def _distribution_finder() -> Any:
    from importlib import metadata

    class Distribution(metadata.Distribution):
        def read_text(self, filename: str) -> str | None:
            fields = f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {_INTERFACE_VERSION}\n"
            return {"METADATA": fields, "top_level.txt": "onnxruntime\n"}.get(filename)

        def locate_file(self, path: Any) -> Any:
            return path

    def find_distributions(context: Any = None) -> Iterable[metadata.Distribution]:
        return [Distribution()] if getattr(context, "name", None) in (None, "onnxruntime") else []

    return SimpleNamespace(find_spec=lambda *_: None, find_distributions=find_distributions)
