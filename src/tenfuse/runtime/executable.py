"""Runs an artifact: NumPy arrays in, one call of C without the GIL, NumPy arrays out.

All that depends on the shapes alone is worked out once for each set of shapes.
"""

from __future__ import annotations

import ctypes
import math
import struct
import threading
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import Error, InputError
from tenfuse.runtime import arguments
from tenfuse.runtime.arguments import Shape, packed
from tenfuse.runtime.artifact import Artifact
from tenfuse.runtime.blocks import Block, address
from tenfuse.runtime.buffers import Buffer
from tenfuse.runtime.ledger import Ledger
from tenfuse.runtime.libraries import function_address, load_library
from tenfuse.runtime.pool import HOST, pool_run
from tenfuse.runtime.refusals import blame_input
from tenfuse.runtime.results import Results
from tenfuse.runtime.sizer import AssumptionFailed as AssumptionFailed
from tenfuse.runtime.sizer import Call as Call
from tenfuse.runtime.sizer import Plan, Sizer, fault_of
from tenfuse.runtime.small_calls import MOST_BYTES, SmallCall
from tenfuse.runtime.stopping import PoolRun, Stop, stoppable
from tenfuse.runtime.workspaces import Workspaces
from tenfuse.system.target import default_threads

_MOST_PLANS = 1024
_MOST_THREADS = 512  # as in pool.c
_MOST_TIMED_LAUNCHES = 1 << 16
_Outcome = ctypes.c_int64 * 3


# Gives the plan for feeds of these shapes, in a program with state.
Planner = Callable[[Sequence[Shape]], Plan]


class Resources:
    """What all variants of one model share."""

    def __init__(self, threads: int | None = None, workspace_limit: int | None = None) -> None:
        self.cores = default_threads()
        self.asked_threads, self.threads = threads, min(threads or self.cores, _MOST_THREADS)
        self.workspaces = Workspaces(workspace_limit, self.cores)
        self._results: dict[str, Results] = {}
        self.sessions: dict[str, Any] = {}  # what the model holds on a GPU

    def results(self, output: str) -> Results:
        return self._results.setdefault(output, Results(self.workspaces.most_calls))

    def release(self) -> None:
        self.workspaces.release()
        for held in (*self._results.values(), *self.sessions.values()):
            held.release()


class Executable:
    """`feeds` and `results` are its ports, but for those that a stream binds."""

    def __init__(self, artifact: Artifact, resources: Resources, pool: bytes | None = None) -> None:
        self.artifact, self._resources = artifact, resources
        self._workspaces = resources.workspaces
        self._pool_run = pool_run(pool)
        self._library = load_library(artifact.library, self)
        self._weights = np.array([address(weight) for weight in artifact.weights], np.uintp)
        self._open_ended = artifact.open_outputs is not None
        self._input_count = len(artifact.inputs) + artifact.draws
        # A request ends with four words and the tensors. A stream puts its own in between.
        feeds_end = 4 + len(artifact.feeds)
        results_end = feeds_end + artifact.draws + len(artifact.results)
        self._pack = struct.Struct(f"{results_end + self._open_ended}Q").pack
        self._ends = 8 * feeds_end, 8 * results_end
        self._plans: dict[tuple[Shape, ...], Plan] = {}
        self.feeds, self.results = artifact.feeds, artifact.results
        self._request = (
            function_address(self._library.tf_run),
            ctypes.addressof(HOST),
            address(self._weights),
            resources.threads,
            resources.cores,
            self._input_count,
        )

    def sizer(self) -> Sizer:
        results = [self._resources.results(port.name) for port in self.results]
        return Sizer(self.artifact, self._library.tf_sizes, self._request, results)

    def empty_buffer(
        self, shape: Shape, dtype: np.dtype[Any], axis: int | None, old: Buffer | None
    ) -> Buffer:
        return Buffer.empty(shape, dtype, axis, old)

    def workspace_bytes(self, shapes: Mapping[str, Shape]) -> int:
        key = tuple(shapes[port.name] for port in self.artifact.inputs)
        return (self._plans.get(key) or self._plan(key)).workspace_bytes

    def slices(self, shapes: Mapping[str, Shape]) -> tuple[int, dict[str, Shape]]:
        """How many a call takes, and the shapes of the inputs in the first."""
        ports = self.artifact.inputs
        plan = self._plan(tuple(shapes[port.name] for port in ports))
        dims = iter((plan.slices[0][1] if plan.slices else plan).dims.tolist())
        return len(plan.slices) or 1, {x.name: tuple(next(dims) for _ in x.shape) for x in ports}

    def small_call(self, shapes: Sequence[Shape]) -> SmallCall | None:
        """For shapes that have just been run, if they are small and the call needs no more."""
        plan = self._plans.get(tuple(shapes))
        is_plain = not (self._open_ended or self.artifact.draws or self.artifact.device)
        if not (is_plain and plan) or plan.slices or plan.kept:
            return None
        small = plan.workspace_bytes + sum(output[3] for output in plan.outputs) <= MOST_BYTES
        return SmallCall(self._pool_run, plan, len(shapes), self) if small else None

    def run(
        self,
        feeds: Mapping[str, Any],
        out: Mapping[str, Array] | None = None,
        seconds: list[float] | None = None,
        key: int = 0,
        stop: Stop | None = None,
    ) -> dict[str, Array]:
        """`seconds`, if given, is extended by the time of each launch. `key` is the `tf_key`."""
        return self.step(feeds, out, seconds, key, stop, None)

    def step(
        self,
        feeds: Mapping[str, Any],
        out: Mapping[str, Array] | None,
        seconds: list[float] | None,
        key: int,
        stop: Stop | None,
        planner: Planner | None,
    ) -> dict[str, Array]:
        pool_run = self._pool_run if stop is None else stoppable(self._pool_run, stop)
        ports = self.feeds
        if type(feeds) is not dict or len(feeds) != len(ports):
            arguments.check_names(feeds, ports, "input", all_needed=True)
        arrays, shapes, pointers = [], [], []
        for port in ports:
            x = feeds.get(port.name)
            if not (
                type(x) is np.ndarray
                and x.dtype is port.dtype
                and (flags := x.flags).c_contiguous
                and flags.aligned
            ):
                if x is None:
                    arguments.check_names(feeds, ports, "input", all_needed=True)
                x = arguments.as_input(x, port)
            arrays.append(x)
            shapes.append(x.shape)
            pointers.append(address(x))
        plan = self._plans.get(tuple(shapes)) or self._admit(shapes, planner)
        if self.artifact.draws:
            arrays.append(np.array(key, np.uint64))
            pointers.append(address(arrays[-1]))
        if self._open_ended:
            return self._fill(out, self._run_open_ended(pool_run, plan, pointers, seconds))

        direct = () if out is None else self._direct_outputs(out, plan, arrays)
        outputs = {}
        for name, shape, dtype, size, results in plan.outputs:
            if out and name in direct:
                outputs[name] = out[name]
                pointers.append(address(out[name]))
            else:
                block = results.take(size)
                outputs[name] = np.ndarray(shape, dtype, block.memory, block.offset)
                results.remember(block)
                pointers.append(block.address)

        timing = (0, 0)
        if seconds is not None:
            times = np.empty(_MOST_TIMED_LAUNCHES)
            timing = (address(times), times.size)
        thread, outcome = threading.get_ident(), _Outcome()
        handles_signals = thread == threading.main_thread().ident
        try:
            workspace = self._workspaces.take(thread, plan.workspace_bytes)
            if not plan.slices:
                request = self._pack(handles_signals, *timing, workspace.address, *pointers)
                if plan.kept:
                    request = plan.kept.among(request, *self._ends)
                status = pool_run(plan.request + request, outcome)
            for row, part in reversed(plan.slices):  # the first is timed last, and so stays
                starts = (x + row * step for x, step in zip(pointers, plan.row_bytes, strict=True))
                request = self._pack(handles_signals, *timing, workspace.address, *starts)
                if status := pool_run(part.request + request, outcome):
                    break
            del workspace  # A waiting call may need it gone to stay within the limit.
        finally:
            self._workspaces.give_back(thread)
        if status:
            raise self._fault(status, outcome[:2])
        if seconds is not None:
            seconds.extend(times[: outcome[2]].tolist())
        if out:
            for name in out.keys() - direct:
                np.copyto(out[name], outputs[name])
                outputs[name] = out[name]
        return outputs

    def _run_open_ended(
        self, pool_run: PoolRun, plan: Plan, inputs: list[int], seconds: list[float] | None
    ) -> dict[str, Array]:
        """For a model whose workspace, and perhaps outputs, have sizes that depend on values."""
        ledger = Ledger(self.artifact, self._workspaces, plan.workspace_bytes)
        outputs = {x[0]: _result(*x[1:]) for x in plan.outputs}
        pointers = [*inputs, *map(address, outputs.values()), ledger.address]
        times = np.empty(0 if seconds is None else _MOST_TIMED_LAUNCHES)
        thread, outcome = threading.get_ident(), _Outcome()
        head = thread == threading.main_thread().ident, address(times), times.size
        while True:
            try:
                space = self._workspaces.take(thread, ledger.workspace_bytes)
                request = self._pack(*head, space.address, *pointers)
                if plan.kept:
                    request = plan.kept.among(request, *self._ends)
                status = pool_run(plan.request + request, outcome)
                for port, offset, shape in () if status else ledger.outputs():
                    found = np.ndarray(shape, port.dtype, space.memory, space.offset + offset)
                    outputs[port.name] = self._taken_out(found, port.name, space, thread)
                    del found
                del space  # A waiting call may need it gone to stay within the limit.
            finally:
                self._workspaces.give_back(thread)
            if not status:
                break
            if not ledger.grow():
                raise self._fault(status, outcome[:2])
        if seconds is not None:
            seconds.extend(times[: outcome[2]].tolist())
        return outputs

    def _taken_out(self, found: Array, name: str, space: Block, thread: int) -> Array:
        """A result that fills most of the workspace keeps it. Any other is copied."""
        results = self._resources.results(name)
        if 2 * found.nbytes > space.size > MOST_BYTES and self._workspaces.may_keep(thread, space):
            self._workspaces.exchange(thread, results.take(space.size))
            results.remember(space)
            return found
        copy = _result(found.shape, found.dtype, found.nbytes, results)
        np.copyto(copy, found)
        return copy

    def _fill(self, out: Mapping[str, Array] | None, outputs: dict[str, Array]) -> dict[str, Array]:
        """Copies into `out`, whose shapes could not be checked before the call."""
        if out is None:
            return outputs
        arguments.check_names(out, self.results, "output", all_needed=False)
        for port in self.results:
            if port.name in out:
                arguments.check_destination(out[port.name], port, outputs[port.name].shape)
        for name, array in out.items():
            np.copyto(array, outputs[name])
        return outputs | dict(out)

    def _admit(self, shapes: Sequence[Shape], planner: Planner | None = None) -> Plan:
        plan = (planner or self._plan)(shapes)
        self._workspaces.check(plan.workspace_bytes)
        if planner:
            return plan
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        self._plans[tuple(shapes)] = plan
        return plan

    def _plan(self, shapes: Sequence[Shape]) -> Plan:
        """In as few near-equal slices as keep the workspace within its goal and its limit."""
        whole, slicing = self._plan_whole(shapes, explained=True), self.artifact.slicing
        if slicing is None or (batch := shapes[slicing.inputs[0]][0]) < 2:
            return whole
        limit = self._workspaces.limit
        goal = slicing.workspace_bytes if limit is None else min(slicing.workspace_bytes, limit)
        if whole.workspace_bytes <= goal:
            return whole

        @cache
        def of_rows(rows: int) -> Plan:
            return self._plan_whole(
                [(rows, *x[1:]) if n in slicing.inputs else x for n, x in enumerate(shapes)]
            )

        try:
            fitting = bisect(range(1, batch), goal, key=lambda rows: of_rows(rows).workspace_bytes)
            count = -(-batch // max(fitting, 1))
            starts = [-(-batch * number // count) for number in range(count + 1)]
            slices = tuple((start, of_rows(end - start)) for start, end in pairwise(starts))
        except InputError:  # a check of the model's own asks for more rows
            return whole
        steps = [
            math.prod(shape[1:]) * port.dtype.itemsize * (n in slicing.inputs)
            for n, (shape, port) in enumerate(zip(shapes, self.artifact.inputs, strict=True))
        ]
        steps += [0] * self.artifact.draws
        steps += [size // batch for _, _, _, size, _ in whole.outputs]
        largest = max(part.workspace_bytes for _, part in slices)
        return whole._replace(workspace_bytes=largest, slices=slices, row_bytes=tuple(steps))

    def _plan_whole(self, shapes: Sequence[Shape], *, explained: bool = False) -> Plan:
        ports, sizer = self.artifact.inputs, self.sizer()
        checked = list(map(arguments.as_shape, shapes, ports))
        try:
            sizer.run(packed(checked))
        except InputError as error:
            # A check of a declared maximum names its input itself.
            vague = explained and type(error) is InputError and not str(error).startswith("axis ")
            if cause := vague and blame_input(ports, checked, lambda x: sizer.status(packed(x))):
                raise InputError(f"{cause} ({error})") from None
            raise
        return sizer.plan()

    def _direct_outputs(
        self, out: Mapping[str, Array], plan: Plan, inputs: Sequence[Array]
    ) -> set[str]:
        """Those that kernels can write in place. The others are filled by a copy at the end."""
        arguments.check_names(out, self.results, "output", all_needed=False)
        spans = [(*_span(x), "") for x in inputs if x.size]
        for port, (name, shape, *_) in zip(self.results, plan.outputs, strict=True):
            if name in out:
                arguments.check_destination(out[name], port, shape)
                spans.append((*_span(out[name]), name))
        direct, reached = {name for name, x in out.items() if x.flags.carray}, 0
        spans.sort()
        for (start, end, name), following in zip_longest(spans, spans[1:]):
            if start < reached or (following and following[0] < end):
                direct.discard(name)
            reached = max(reached, end)
        return direct

    def _fault(self, status: int, details: Sequence[int]) -> Error:
        return fault_of(self.artifact, status, details)


def _span(array: Array) -> tuple[int, int]:
    if array.flags.c_contiguous:
        return (start := address(array)), start + array.nbytes
    return np.lib.array_utils.byte_bounds(array)


def _result(shape: Shape, dtype: np.dtype[Any], size: int, results: Results) -> Array:
    block = results.take(size)
    array: Array = np.ndarray(shape, dtype, block.memory, block.offset)
    results.remember(block)
    return array
