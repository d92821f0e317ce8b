"""`torch.compile(module, backend="tenfuse")`. Torch finds this through an entry point.

AOT Autograd hands over a functional graph of core ATen operators, and itself writes changed inputs
back. The graph is cut into segments, and each is compiled at its first call, with its weights.
"""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

from tenfuse.api.model import Model
from tenfuse.api.settings import Settings
from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError, ModelError, UnsupportedError
from tenfuse.base.options import checked_freeze
from tenfuse.frontends.torch.partition import Segment, describe, partition, refusals
from tenfuse.frontends.torch.segments import Crossing, read_in_place, segment_graph
from tenfuse.frontends.torch.sizes import numbers_in
from tenfuse.frontends.torch.tensors import memory_order
from tenfuse.frontends.torch.translate import decompositions, permissions, value_of
from tenfuse.frontends.torch.weights import Frozen

_NEEDS_GRADIENTS = (
    "tenfuse leaves a graph that needs gradients to torch, which runs it in eager."
    " For inference, call the module under torch.no_grad() or torch.inference_mode()"
)


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """`options` are those of `tenfuse.compile`, and `freeze`. Inductor's modes change nothing."""
    given = {"threads": torch.get_num_threads(), **(options or {})}
    freeze, settings = checked_freeze(given.pop("freeze", None)), Settings.of(given)
    values = (
        node.meta.get("example_value") for node in module.graph.nodes if node.op != "placeholder"
    )
    if torch.is_grad_enabled() and any(getattr(value, "grad_fn", None) for value in values):
        warnings.warn(_NEEDS_GRADIENTS, stacklevel=1)
        return module.forward
    try:
        return aot_autograd(
            inference_compiler=partial(compile_aten, settings, freeze),
            fw_compiler=_leave_to_torch,
            decompositions=decompositions(),
        )(module, example_inputs)
    except (UnsupportedError, RuntimeError) as error:
        # Torch has no class for the writes that it cannot make functional.
        if isinstance(error, RuntimeError) and "mutat" not in str(error):
            raise
        reason = str(error).partition(". ")[0]
    warnings.warn(f"tenfuse leaves a graph to torch: {reason}", stacklevel=1)
    return module.forward


def _leave_to_torch(module: GraphModule, example_inputs: Sequence[Any]) -> Any:
    warnings.warn(_NEEDS_GRADIENTS, stacklevel=1)
    return _boxed(lambda arguments: module.forward(*arguments))


def _boxed(function: Any) -> Any:
    """Tells AOT Autograd that the function takes its arguments as one list."""
    function._boxed_call = True
    return function


def compile_aten(
    settings: Settings, freeze: bool | None, module: GraphModule, example_inputs: Any
) -> Any:
    refused = refusals(module.graph)
    if operators := describe(refused):
        message = f"tenfuse runs these in eager, and compiles the rest: {'; '.join(operators)}"
        warnings.warn(message, stacklevel=1)
    weights = () if freeze is False else _weights(module)
    compile_segment = partial(_compile_segment, settings, weights, bool(freeze))
    forward = partition(module, refused, compile_segment).forward

    def run(arguments: Sequence[Any]) -> Any:
        nonlocal forward
        try:
            return forward(*arguments)
        except (InputError, ModelError, UnsupportedError) as error:
            reason = str(error)
        # If the call is at fault, as with an index out of range, this raises torch's own error.
        results = module.forward(*arguments)
        warnings.warn(f"tenfuse leaves a graph to torch: {reason}", stacklevel=1)
        forward = module.forward
        return results

    return _boxed(run)


def _weights(module: GraphModule) -> set[Node]:
    """The parameters, buffers and literals that are worth building into a model."""
    traced = TracingContext.get().fw_metadata
    assert traced is not None
    inputs = module.graph.find_nodes(op="placeholder")
    stored = [
        inputs[n] for n in traced.static_input_indices if not traced.input_info[n].mutates_data
    ]
    return {
        node
        for node in (*stored, *module.graph.find_nodes(op="get_attr"))
        if isinstance(value := value_of(node), torch.Tensor)
        and not any(numbers_in(value))
        and memory_order(value) is not None
        # A table gains nothing, and its rows are often changed one at a time.
        and any(user.target is not torch.ops.aten.embedding.default for user in node.users)
    }


def _compile_segment(
    settings: Settings, weights: Collection[Node], cheap: bool, segment: Segment
) -> Any:
    def build(constants: Mapping[int, Array]) -> tuple[Model, Crossing]:
        model = settings.compile(lambda general, *_: segment_graph(segment, constants, general))
        return model, Crossing(segment, constants)

    positions = [n for n, node in enumerate(segment.inputs) if node in weights]
    in_place = None if cheap else partial(read_in_place, segment)
    # Torch does not trace again for every change of its precision.
    frozen = defaultdict[object, Frozen[tuple[Model, Crossing]]](
        lambda: Frozen(positions, build, settings.options.threads, in_place)
    )

    def run_segment(*arguments: Any) -> list[torch.Tensor]:
        model, crossing = frozen[permissions()].select(arguments)
        return crossing.results(model.run(crossing.feeds(arguments)))

    return run_segment
