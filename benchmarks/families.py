"""Families of networks beyond the six models, with seeded random weights.

Each function builds the module of the workload that it is named for. `workloads.py` has the inputs.
"""

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional


def efficientnet() -> nn.Module:
    config = transformers.EfficientNetConfig(
        width_coefficient=1.0, depth_coefficient=1.0, image_size=224, hidden_dim=1280
    )
    return transformers.EfficientNetModel(config)


def regnet() -> nn.Module:
    config = transformers.RegNetConfig(
        hidden_sizes=[48, 104, 208, 440], depths=[1, 3, 6, 6], groups_width=8
    )
    return transformers.RegNetModel(config)


def segformer() -> nn.Module:
    config = transformers.SegformerConfig(num_labels=19)
    return transformers.SegformerForSemanticSegmentation(config)


def deberta() -> nn.Module:
    config = transformers.DebertaV2Config(
        vocab_size=30000,
        hidden_size=384,
        num_hidden_layers=6,
        num_attention_heads=6,
        intermediate_size=1536,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        position_biased_input=False,
    )
    return transformers.DebertaV2Model(config)


def conformer() -> nn.Module:
    config = transformers.Wav2Vec2ConformerConfig(
        hidden_size=256,
        num_hidden_layers=6,
        num_attention_heads=4,
        intermediate_size=1024,
        conv_dim=[64] * 7,
    )
    return transformers.Wav2Vec2ConformerModel(config)


class _Lstm(nn.LSTM):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)[0]


def lstm() -> nn.Module:
    return _Lstm(128, 256, num_layers=2, bidirectional=True, batch_first=True)


def _two_convolutions(channels: int, width: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(channels, width, 3, padding=1), nn.GroupNorm(8, width), nn.SiLU()),
        *(nn.Conv2d(width, width, 3, padding=1), nn.GroupNorm(8, width), nn.SiLU()),
    )


class _UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = (3, 32), (32, 64), (64, 128), (128 + 64, 64), (64 + 32, 32)
        self.blocks = nn.ModuleList(_two_convolutions(*pair) for pair in widths)
        self.head = nn.Conv2d(32, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        fine = self.blocks[0](x)
        middle = self.blocks[1](functional.max_pool2d(fine, 2))
        x = self.blocks[2](functional.max_pool2d(middle, 2))
        x = functional.interpolate(x, scale_factor=2, mode="nearest")
        x = self.blocks[3](torch.cat([x, middle], 1))
        x = functional.interpolate(x, scale_factor=2, mode="bilinear")
        return self.head(self.blocks[4](torch.cat([x, fine], 1)))


def unet() -> nn.Module:
    return _UNet()


class _GraphNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(64, 64) for _ in range(2))

    def forward(self, x: Tensor, senders: Tensor, receivers: Tensor) -> Tensor:
        for layer in self.layers:
            messages = x[senders]
            places = receivers[:, None].expand_as(messages)
            x = layer(torch.zeros_like(x).scatter_add(0, places, messages)).relu()
        return x


def graph_network() -> nn.Module:
    return _GraphNetwork()


def redraw_weights(module: nn.Module) -> None:
    """Keep activations from dying out, as they would with the weights that a model starts with.

    Convolutions get torch's defaults. No norm or bias stays all ones or zeros, which an exporter
    may drop or merge.
    """
    module.eval().requires_grad_(False)
    for part in module.modules():
        if isinstance(part, nn.Conv1d | nn.Conv2d | nn.BatchNorm1d | nn.BatchNorm2d):
            part.reset_parameters()
    for parameter in module.parameters():
        if parameter.min() == parameter.max():
            parameter += 0.1 * torch.randn_like(parameter)
