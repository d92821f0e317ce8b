"""Write a compiled model as a folder of C that builds with `make` and needs only the C library.

    NAME.h   Makefile   generated/ (kernels and weights of each processor, the pool, the check)

Nothing is compiled here: the kernels are the very text that the model was built from.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError, UnsupportedError
from tenfuse.export.folder import Content, write_folder
from tenfuse.export.processor import Processor, renaming
from tenfuse.export.state import first_dims, growing
from tenfuse.export.stored_call import KEY, Run, stored_call
from tenfuse.export.text import c_string, fill, identifiers
from tenfuse.runtime.artifact import Artifact, TensorInfo
from tenfuse.runtime.pool import pool_sources
from tenfuse.system.compilers import BASE_FLAGS
from tenfuse.system.target import best_first, named_target

# Code reaches constants by offsets of 32 bits, and the rest of the program needs some of that.
_MOST_WEIGHT_BYTES = (2 << 30) - (64 << 20)
_POOL_SYMBOLS = "tf_pool_run", "tf_pool_cores", "tf_pool_revision"


def check_name(name: object) -> None:
    """Private symbols go on with two underscores, so they meet no other model's names."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", name):
        raise InputError(
            f"the name {name!r} cannot start C names. Use letters and digits, a letter first, "
            "with single underscores between them"
        )
    if name in ("tf", "tf_pool"):
        raise InputError(f"the generated code itself uses {name}_run. Choose another name")


def export_c(
    builds: Mapping[str, Sequence[Artifact]],
    folder: str | os.PathLike[str],
    name: str,
    run: Run,
    feeds: Mapping[str, Array] | None = None,
) -> None:
    """`builds` has the variants for each cpu. `run` gives the result to store for `feeds`."""
    check_name(name)
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"a model is exported to a path, not to {type(folder).__name__}")
    prefix = f"{name}_"
    processors = [Processor(prefix, named_target(x), builds[x]) for x in best_first(builds)]
    for family in {x.family for x in processors}:
        size = sum(x.weight_bytes for x in processors if x.family == family)
        if size > _MOST_WEIGHT_BYTES:
            raise UnsupportedError(
                f"the weights take {size:,} bytes, and a C program can link in under 2 GiB. "
                "Export for one cpu alone, use 16-bit weights, or use save"
            )
    first = processors[0].artifacts[0]
    marker = f"Exported by tenfuse as {name}. Exporting again replaces this file."
    entries = (x.only_here(f"  &{x.word},") for x in processors)
    values = {
        "name": name,
        "NAME": name.upper(),
        "marker": marker,
        "key": KEY,
        "cpus": ", ".join(x.target.name for x in processors),
        "most_dims": max(1, *(len(x.shape) for x in (*first.feeds, *first.states, *first.results))),
        "input_slots": f"{name.upper()}_INPUTS" if first.feeds else 1,
        "output_slots": f"{name.upper()}_OUTPUTS" if first.results else 1,
        "all_outputs": len(first.outputs) + 1,
        "input_positions": _positions(f"{name.upper()}_INPUT", first.feeds),
        "output_positions": _positions(f"{name.upper()}_OUTPUT", first.results),
        "state_positions": _positions(f"{name.upper()}_STATE", first.states),
        "input_ports": _ports(first.feeds),
        "output_ports": _ports(first.results),
        "state_ports": _ports(first.states),
        "state": int(bool(first.state)),
        "measured": max(x.state.measured if x.state else 0 for xs in builds.values() for x in xs),
        "growing": growing(first),
        "first_dims": first_dims(first),
        "programs": "\n".join(
            [
                *(x.tables() for x in processors),
                "/* Best first. */\nstatic const program *const programs[] = {",
                *entries,
                "  0};",
            ]
        ),
        "units": "\n".join(x.make_rules() for x in processors),
        "base_flags": " ".join(flag for flag in BASE_FLAGS if not flag.startswith("-O")),
    }
    pool = pool_sources()
    pool["pool.h"] = renaming(prefix, _POOL_SYMBOLS) + pool["pool.h"]
    generated: dict[str, Content] = {
        **pool,
        **{x: fill(x, **values) for x in ("model.c", "check.c", "no_threads.c", "processors.h")},
        **{path: content for x in processors for path, content in x.files.items()},
        "state.h": fill("state.h" if first.state else "no_state.h", **values),
        "check.bin": stored_call(first, run, feeds),
    }
    contents = {f"generated/{path}": content for path, content in generated.items()}
    contents |= {f"{name}.h": fill("model.h", **values), "Makefile": fill("Makefile", **values)}
    write_folder(Path(folder), contents, marker)


def _positions(prefix: str, ports: Sequence[TensorInfo]) -> str:
    return "\n".join(
        f"  {prefix}_{word}, /* {c_string(port.name)}: {port.dtype.name}"
        f"[{c_string(', '.join(map(str, port.shape)))[1:-1]}] */"
        for word, port in zip(identifiers(port.name for port in ports), ports, strict=True)
    )


def _ports(ports: Sequence[TensorInfo]) -> str:
    """With a row of zeros at the end, since C has no empty array."""
    rows = (
        f'  {{{c_string(x.name)}, "{x.dtype.name}", {x.dtype.itemsize}, {len(x.shape)}, '
        f"{{{', '.join(str(dim if isinstance(dim, int) else -1) for dim in x.shape) or 0}}}}},"
        for x in ports
    )
    return "\n".join([*rows, "  {0}"])
