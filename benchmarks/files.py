"""The ONNX file of each workload, made on first use.

    onnx_path("minilm")   ->   ~/.cache/tenfuse-benchmarks/minilm.onnx

Making a file needs huggingface_hub if it is published, and torch if it is exported.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

from benchmarks import published
from benchmarks.workloads import SOURCES, Network, Published

CACHE = Path.home() / ".cache" / "tenfuse-benchmarks"


def onnx_path(name: str) -> Path:
    """The file of a source, downloaded or exported if the cache lacks it."""
    source, path = SOURCES[name], CACHE / f"{name}.onnx"
    if path.exists():
        return path
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        draft = Path(folder, path.name)
        if isinstance(source, Published):
            source.obtain(*map(onnx_path, source.made_from), draft)
        elif isinstance(source, Network) and source.published:
            published.from_hub(*source.published, draft)
        else:
            from benchmarks.sources import export

            export(source, draft)
        draft.replace(path)
    return path
