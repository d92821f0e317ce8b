"""Name what a picture shows, with ResNet-50 compiled from its PyTorch module.

    python examples/classify_image.py photo.jpg

Needs torch, transformers and pillow.
"""

import sys

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import AutoModelForImageClassification

import tenfuse

REPOSITORY = "microsoft/resnet-50"
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def read_pixels(path):
    """The middle of the picture as [1, 3, 224, 224], scaled as the network was trained."""
    with Image.open(path) as picture:
        square = ImageOps.fit(picture.convert("RGB"), (256, 256)).crop((16, 16, 240, 240))
    return ((np.float32(square) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None].copy()


def main(path):
    pixels = read_pixels(path)
    network = AutoModelForImageClassification.from_pretrained(REPOSITORY).eval()
    model = tenfuse.compile(torch.export.export(network, (torch.from_numpy(pixels),)))
    (logits,) = model.run({"pixel_values": pixels}).values()
    weights = np.exp(logits[0] - logits.max())
    for label in np.argsort(-weights)[:5]:
        print(f"{weights[label] / weights.sum():6.1%}  {network.config.id2label[label]}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
