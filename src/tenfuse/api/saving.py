"""Write a model's variants into an archive, and read them back. No IR is stored.

Every later release must read what this writes: add fields, and never change one's meaning.
"""

from __future__ import annotations

import mmap
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, BinaryIO

import numpy as np

from tenfuse.api.variants import Build, Case, Needs, Ports, Variant, Variants
from tenfuse.base.dtypes import Array, DType
from tenfuse.base.errors import InputError, ModelError, UnsupportedError
from tenfuse.base.state import Slot, StateLayout
from tenfuse.runtime.archive import Archive, ArchiveWriter
from tenfuse.runtime.artifact import Artifact, DeviceCode, Fault, Slicing, TensorInfo
from tenfuse.runtime.executable import Resources
from tenfuse.runtime.pool import build_pool
from tenfuse.system.target import named_target

Entry = Mapping[str, Any]


def write_variants(file: BinaryIO, variants: Variants) -> None:
    """A loaded model cannot compile, so the general variants are made first."""
    made = variants.completed()
    if not made:
        names = ", ".join(map(repr, sorted(variants.needs[False].shapes)))
        raise InputError(
            f"the model is compiled anew for each shape or value of {names}, and has met none yet. "
            "Fix them with shapes= or constants=, or first run it on each one that it will need"
        )
    writer = ArchiveWriter()
    entries = [
        {
            "general": case.general,
            "shapes": dict(case.shapes),
            "values": {name: value.hex() for name, value in case.values},
            "builds": [build_entry(writer, build) for build in variant.builds],
        }
        for case, variant in made.items()
    ]
    needs = [variants.needs[general] for general in (False, True)]
    manifest = {
        "system": sys.platform,
        **_ports_entry(variants.ports),
        "needs": [{"shapes": sorted(x.shapes), "values": sorted(x.values)} for x in needs],
        "variants": entries,
    }
    if variants.state:
        manifest["state"] = list(variants.state.items())
    writer.write(file, manifest, version=2 if variants.state else 1)


def read_variants(archive: Archive, resources: Resources) -> Variants:
    """What this processor will run is checked against its checksums and loaded now."""
    manifest = archive.manifest
    try:
        if manifest["system"] != sys.platform:
            raise UnsupportedError(
                f"{archive.name} was built for {manifest['system']}, not {sys.platform}. "
                "Compile it again here"
            )
        variants = Variants(_cannot_compile, _read_ports(manifest), resources)
        variants.state = dict(manifest.get("state", ()))
        for general, needs in zip((False, True), manifest["needs"], strict=True):
            variants.needs[general] = Needs(frozenset(needs["shapes"]), frozenset(needs["values"]))
        for entry in manifest["variants"]:
            case = Case(
                entry["general"],
                tuple((name, tuple(shape)) for name, shape in sorted(entry["shapes"].items())),
                tuple((name, bytes.fromhex(x)) for name, x in sorted(entry["values"].items())),
            )
            builds = tuple(read_build(archive, build) for build in entry["builds"])
            variants.made[case] = Variant(builds, resources)
    except (LookupError, TypeError, ValueError) as error:
        raise archive.damaged() from error
    for variant in variants.made.values():
        _ = variant.executable
    return variants


def open_archive(path: str | os.PathLike[str]) -> Archive:
    """The file is mapped, so processes share its weights."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a saved model is given by its path, not as {type(path).__name__}")
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            data = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) if size else b""
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise ModelError(f"cannot read {path}: {cause}. Check the path") from error
    return Archive(np.frombuffer(data, np.uint8), os.fspath(path))


def build_entry(writer: ArchiveWriter, build: Build) -> Entry:
    build.check()
    artifact = build.artifact
    return {
        "cpu": build.cpu,
        "library": writer.add(artifact.code() or _cross_compiled(build)),
        "pool": writer.add(build.pool or build_pool(build.cpu).read_bytes()),
        "weights": [writer.add(weight) for weight in artifact.weights],
        **_ports_entry(Ports(artifact.inputs, artifact.outputs, artifact.typical_shapes)),
        "faults": [asdict(fault) for fault in artifact.faults],
        "report": writer.add(build.report),
        "slicing": artifact.slicing and asdict(artifact.slicing),
        "open_outputs": artifact.open_outputs,
        "draws": artifact.draws,
        **({"state": asdict(artifact.state)} if artifact.state else {}),
        "interface": writer.add(build.interface),
    } | ({"device": _device_entry(writer, artifact.device)} if artifact.device else {})


def _cross_compiled(build: Build) -> bytes:
    from tenfuse.system.toolchain import build_library

    return build_library(build.artifact.sources, named_target(build.cpu).flags).read_bytes()


def _device_entry(writer: ArchiveWriter, code: DeviceCode) -> Entry:
    stored = {"source": writer.add(code.source.encode()), "binary": writer.add(code.binary)}
    return asdict(code) | stored


def _read_device(archive: Archive, entry: Entry) -> DeviceCode:
    return DeviceCode(
        entry["kind"],
        entry["number"],
        archive.read(entry["source"]).decode(),
        tuple((name, threads) for name, threads in entry["kernels"]),
        entry["shared_bytes"],
        entry["checks"],
        entry["architecture"],
        archive.read(entry["binary"]),
    )


def _read_state(entry: Entry) -> StateLayout:
    def slot(fields: Entry) -> Slot:
        dims = (x if x is None else tuple(map(tuple, x)) for x in fields["first_dims"])
        named = (fields[x] for x in ("axis", "spare", "reads_saved", "growing", "once"))
        return Slot(*named, first_dims=tuple(dims))  # type: ignore[misc]

    inputs, outputs = tuple(entry["inputs"]), tuple(entry["outputs"])
    return StateLayout(tuple(map(slot, entry["slots"])), inputs, outputs, entry["measured"])


def read_build(archive: Archive, entry: Entry) -> Build:
    ports, weights = _read_ports(entry), entry["weights"]
    artifact = Artifact(
        archive.read(entry["library"]),
        ports.inputs,
        ports.outputs,
        ports.typical,
        tuple(map(archive.view, weights)),
        tuple(Fault(fault["message"], fault["assumption"]) for fault in entry["faults"]),
        _read_device(archive, entry["device"]) if "device" in entry else None,
        Slicing(tuple(x["inputs"]), x["workspace_bytes"]) if (x := entry["slicing"]) else None,
        None if (x := entry["open_outputs"]) is None else tuple(x),
        entry["draws"],
        {name: archive.read(x).decode() for name, x in entry.get("sources", {}).items()},
        _read_state(entry["state"]) if "state" in entry else None,
    )

    def check() -> None:
        for reference in weights:
            archive.check(reference)

    report, pool = archive.read(entry["report"]), archive.read(entry["pool"])
    interface = archive.read(entry["interface"]) if "interface" in entry else b""
    return Build(entry["cpu"], artifact, report, pool, check, interface)


def _ports_entry(ports: Ports) -> Entry:
    def listed(infos: Sequence[TensorInfo]) -> list[Entry]:
        return [{"name": x.name, "dtype": x.dtype.name, "shape": x.shape} for x in infos]

    typical = {name: list(map(int, shape)) for name, shape in ports.typical.items()}
    return {"inputs": listed(ports.inputs), "outputs": listed(ports.outputs), "typical": typical}


def _read_ports(entry: Entry) -> Ports:
    inputs, outputs = (
        tuple(TensorInfo(x["name"], _dtype(x["dtype"]), tuple(x["shape"])) for x in entry[side])
        for side in ("inputs", "outputs")
    )
    return Ports(inputs, outputs, {name: tuple(x) for name, x in entry["typical"].items()})


def _dtype(name: str) -> np.dtype[Any]:
    """NumPy alone does not know the name bfloat16."""
    return DType.BFLOAT16.numpy if name == "bfloat16" else np.dtype(name)


def _cannot_compile(case: Case, values: Mapping[str, Array]) -> tuple[Build, ...]:
    given = [
        f"{name!r} = {values[name].tolist()}" if name in values else f"{name!r} of shape {[*shape]}"
        for name, shape in case.shapes
    ]
    raise InputError(
        f"the saved model has no code for {', '.join(given) or 'inputs of these shapes'}. "
        "Run the compiled model on such inputs before saving it"
    )
