"""`InferenceSession`. Its attributes with an underscore are those that libraries read."""

from __future__ import annotations

import json
import os
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from tenfuse.api.interface import Declared, Interface
from tenfuse.api.model import Model
from tenfuse.api.session.exceptions import refusal, translated
from tenfuse.api.session.metadata import (
    ModelMetadata,
    NodeArg,
    described_inputs,
    described_outputs,
)
from tenfuse.api.session.options import SessionOptions, entry
from tenfuse.api.session.program import Program
from tenfuse.api.session.values import IOBinding, OrtValue
from tenfuse.base.dtypes import Array
from tenfuse.base.errors import Error, InputError

PROVIDER = "CPUExecutionProvider"
_SHRINK = "memory.enable_memory_arena_shrinkage"

Providers = Sequence[str | tuple[str, Any]] | None


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Providers = None,
        provider_options: Any = None,
        **_: Any,
    ) -> None:
        _check_providers(providers)
        options = SessionOptions() if sess_options is None else sess_options
        if not hasattr(options, "intra_op_num_threads"):
            message = f"sess_options must be SessionOptions, not {options!r}"
            raise refusal(f"{message}. Give providers as providers=", "TypeError")
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        try:
            program = Program.open(path_or_bytes, options)
        except Error as error:
            is_typed = is_path or isinstance(path_or_bytes, bytes)
            raise translated(error, *[] if is_typed else ["TypeError"]) from error.__cause__
        self._take_up(program, options, os.fspath(path_or_bytes) if is_path else None)

    def _take_up(self, program: Program, options: Any, path: str | None) -> None:
        self._program, self._sess_options, self._model_path = program, options, path
        self._model_bytes, self._enable_fallback = None, True
        self._providers = [PROVIDER]
        self._provider_options: dict[str, dict[str, str]] = {PROVIDER: {}}
        interface, model = program.interface, program.model
        fed = [x for x in interface.inputs if model is None or x.name in program.ranks]
        self._inputs_meta = described_inputs(fed, model.inputs if model else (), program.shapes)
        self._outputs_meta = described_outputs(
            interface, model.outputs if model else (), self._inputs_meta
        )
        self._model_meta = ModelMetadata(**interface.metadata)
        self._model = model
        self._input_names = {port.name for port in (*interface.inputs, *interface.overridable)}
        self._output_names = [port.name for port in interface.outputs]
        self._are_tensors = not interface.strings and all(
            port.type.startswith("tensor") for port in interface.outputs
        )
        self._profiling_start_time_ns = time.time_ns()
        # The start and the end of each call, in nanoseconds.
        self._profile: list[tuple[int, int]] | None = None
        if getattr(options, "enable_profiling", False):
            self._profile = []

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_program" not in state:  # of the first release
            inputs, outputs = (
                [Declared(x.name, x.type, x.shape) for x in state[side]]
                for side in ("_inputs", "_outputs")
            )
            interface = Interface(inputs, outputs, asdict(state["_metadata"]))
            self._take_up(Program(interface, state["_model"]), state["_options"], None)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named outputs, or all of them, in a list."""
        try:
            return self._run_into(None, output_names, input_feed, run_options)
        except Error as error:
            raise translated(error) from error.__cause__

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Another thread calls `callback` with the outputs, `user_data`, and any error's text."""

        def call(feeds: Mapping[str, Any]) -> None:
            try:
                outputs, message = self.run(output_names, feeds, run_options), ""
            except Error as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=call, args=[dict(input_feed)]).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        if getattr(iobinding, "_session", None) is not self:
            raise refusal(
                "the binding is of another session. Use this one's io_binding()", "ValueError"
            )
        if not (names := list(iobinding._outputs)):
            raise refusal("no output is bound. Call bind_output", "RuntimeError")
        try:
            outputs = self._run_into(iobinding._destinations, names, iobinding._inputs, run_options)
        except Error as error:
            raise translated(error, "RuntimeError") from error.__cause__
        iobinding._outputs.update(zip(names, map(OrtValue, outputs), strict=True))

    def _run_into(
        self,
        out: Mapping[str, Array] | None,
        names: Sequence[str] | None,
        feeds: Mapping[str, Any],
        options: Any,
    ) -> list[Any]:
        began = self._profile is not None and time.time_ns()
        names = self._output_names if names is None else self._wanted(names)
        program = self._program
        model, ranks = self._model, program.ranks
        if type(feeds) is dict and len(feeds) == len(ranks):
            for name, value in feeds.items():
                if type(value) is not np.ndarray or value.ndim != ranks.get(name):
                    model = None
        elif isinstance(feeds, Mapping):
            model = None
        else:
            raise InputError(f"expected a dict keyed by input name, not {type(feeds).__name__}")
        if model is None:
            model, feeds = program.arranged(feeds)
        if options is None:
            results = model._run(model._keys.take(), feeds, out)
        else:
            results = _run_under(options, model, feeds, out)
        if self._profile is not None:
            self._profile.append((began, time.time_ns()))
        if self._are_tensors:
            return list(map(results.__getitem__, names))
        return [program.interface.output(name, results) for name in names]

    def _wanted(self, names: Sequence[str]) -> Sequence[str]:
        known = self._output_names
        if isinstance(names, str | dict):
            raise refusal(
                f"output_names must be None or a list of names among {known}", "TypeError"
            )
        if not set(wanted := list(names)).issubset(known):
            unknown = next(name for name in wanted if name not in known)
            raise InputError(f"the model has no output {unknown!r}; it has {known}")
        return wanted or known

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        ports = self._program.interface.overridable if self._program.source else []
        return described_inputs(ports, (), {})

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(self, providers: Providers = None, provider_options: Any = None) -> None:
        _check_providers(providers)

    def enable_fallback(self) -> None:
        self._enable_fallback = True

    def disable_fallback(self) -> None:
        self._enable_fallback = False

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def end_profiling(self) -> str:
        """The name of a trace with one event for each call, or "" if profiling is off."""
        calls, self._profile, start = self._profile, None, self._profiling_start_time_ns
        if calls is None:
            return ""
        event = {"cat": "Session", "name": "model_run", "ph": "X", "pid": os.getpid(), "tid": 0}
        events = [
            event | {"ts": (a - start) // 1000, "dur": (b - a) // 1000, "args": {}}
            for a, b in calls
        ]
        path = f"{self._sess_options.profile_file_prefix}_{start}.json"
        with open(path, "w", encoding="utf-8") as file:
            json.dump(events, file)
        return path


def _run_under(
    options: Any, model: Model, feeds: Mapping[str, Any], out: Mapping[str, Array] | None
) -> dict[str, Array]:
    stop = partial(getattr, options, "terminate", False)
    results = model._run(model._keys.take(), feeds, out, stop)
    if entry(options, "run", _SHRINK):
        model.release()
    return results


def _check_providers(providers: Providers) -> None:
    """As onnxruntime does, this warns of a provider that is missing and goes on without it."""
    for provider in [providers] if isinstance(providers, str) else providers or ():
        if (name := provider if isinstance(provider, str) else provider[0]) != PROVIDER:
            warnings.warn(f"{name} is not available, so the CPU is used", stacklevel=3)
