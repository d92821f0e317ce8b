"""Build the torch module of a workload, and export it to ONNX."""

from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks import chains
from benchmarks.workloads import Chain, Family, Network, Source

# torch would take an example size of 1 for a constant, and equal sizes for one dimension.
_EXAMPLE_SIZES = {"batch": 2, "sequence": 19}


class _OneOutput(nn.Module):
    """Give a transformers model positional inputs and its first output alone."""

    def __init__(self, model: nn.Module, names: tuple[str, ...]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def torch_module(source: Source) -> nn.Module:
    """The module takes the source's inputs in order. Its weights are the same each time."""
    torch.manual_seed(0)
    match source:
        case Chain():
            module = getattr(chains, source.name.title().replace("_", ""))()
        case Network():
            import transformers  # Takes seconds, and the chains do without it.

            loader = getattr(transformers, source.loader)
            if source.config:
                model = loader.from_config(transformers.AutoConfig.for_model(**dict(source.config)))
            else:
                model = loader.from_pretrained(source.repository, dtype=torch.float32)
            model.config.use_cache = False
            names = tuple(item.name for item in source.inputs)
            module = _OneOutput(model.get_submodule(source.part), names)
            if source.config:
                _calibrate(module, source)
        case Family():
            from benchmarks import families

            module = getattr(families, source.name)()
            if hasattr(module, "config"):
                module = _OneOutput(module, tuple(item.name for item in source.inputs))
            families.redraw_weights(module)
            _calibrate(module, source)
    return module.eval().requires_grad_(False)


def _calibrate(module: nn.Module, source: Source) -> None:
    """Batch norms get the statistics of one pass, so activations neither die out nor explode."""
    for part in module.eval().modules():
        if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d):
            part.train().momentum = 1.0
    with torch.no_grad():
        module(*map(torch.from_numpy, source.feeds(_EXAMPLE_SIZES).values()))


def export(source: Source, path: Path) -> None:
    """Write one file with the weights inside. Named dimensions stay free."""
    feeds = source.feeds(_EXAMPLE_SIZES)
    free = {
        item.name: {axis: size for axis, size in enumerate(item.shape) if isinstance(size, str)}
        for item in source.inputs
    }
    if isinstance(source, Network | Family) and source.old_exporter:
        settings = {"dynamo": False, "dynamic_axes": free}
    elif any(free.values()):
        settings = {"dynamic_shapes": (tuple(free.values()),)}
    else:
        settings = {}
    torch.onnx.export(
        torch_module(source),
        tuple(torch.from_numpy(array) for array in feeds.values()),
        str(path),
        input_names=list(feeds),
        output_names=list(source.outputs),
        opset_version=18,
        external_data=False,
        verbose=False,
        **settings,
    )
