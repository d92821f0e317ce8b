"""The files and tables of a model's programs for one kind of processor.

The generated C is taken as it is, between a head that gives its symbols the model's prefix and a
tail that refuses flags under which its vectors would have another width.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from tenfuse.base.dtypes import ALIGNMENT, Array
from tenfuse.export.folder import Content
from tenfuse.export.state import slot_fields
from tenfuse.export.text import c_string, fill, identifiers
from tenfuse.runtime.archive import flat_bytes
from tenfuse.runtime.artifact import Artifact
from tenfuse.system.target import Cpu

# As the fault tables of model.c have them: a zero would end the string.
_DETAILS = {0: "\1", 1: "\2", 2: " "}
_MACROS = {
    "AVX512VNNI": "__AVX512VNNI__",
    "avx_vnni": "__AVXVNNI__",
    "ASIMDDP": "__ARM_FEATURE_DOTPROD",
}


def renaming(prefix: str, symbols: Iterable[str]) -> str:
    return "".join(f"#define {symbol} {prefix}_{symbol}\n" for symbol in symbols)


@dataclass(frozen=True, eq=False)
class Processor:
    """`artifacts` are the first variant and then, if there is one, the general variant."""

    prefix: str
    target: Cpu
    artifacts: Sequence[Artifact]

    @property
    def word(self) -> str:
        return identifiers([self.target.name])[0]

    @property
    def family(self) -> str:
        return "x86_64" if self.target.name.startswith("x86") else "aarch64"

    @property
    def weight_bytes(self) -> int:
        return sum(len(piece) for piece in self._weights[0])

    @cached_property
    def files(self) -> dict[str, Content]:
        stem = f"{self.word}-weights"
        files: dict[str, Content] = {
            f"{stem}.bin": self._weights[0],
            f"{stem}.S": fill("weights.S", symbol=self._weights_symbol, file=f"{stem}.bin"),
        }
        for label, artifact in self._programs():
            sources = artifact.sources
            shared = (re.findall(r"(?m)^TF_SHARED [^(]*\b(\w+)\(", x) for x in sources.values())
            symbols = {"tf_sizes", "tf_run"}.union(*shared)
            head = renaming(f"{self.prefix}_{label}", sorted(symbols))
            stem = self.word + label.removeprefix(self.word).replace("_", "-")
            files |= {f"{stem}-{name}": head + text + self._tail for name, text in sources.items()}
        return files

    def make_rules(self) -> str:
        units = (name[:-2] for name in self.files if name.endswith((".c", ".S")))
        lines = [f"ifeq ($(FAMILY),{self.family})", *(f"UNITS += {unit}" for unit in units)]
        lines += [f"$(OBJECTS)/{self.word}-%.o: CPU_FLAGS := {' '.join(self.target.flags)}"]
        return "\n".join([*lines, "endif"])

    def tables(self) -> str:
        """Defines the `program` of model.c that is named `self.word`."""
        hidden = '__attribute__((visibility("hidden")))'
        lines, general = [f"extern {hidden} const char {self._weights_symbol}[];"], "0"
        programs = zip(self._programs(), self._weights[1], strict=True)
        for (label, artifact), offsets in reversed(list(programs)):
            own, opened = f"{self.prefix}_{label}", artifact.open_outputs
            is_open = (str(int(n in (opened or ()))) for n in range(len(artifact.outputs)))
            lines += [
                f"int {own}_tf_sizes(tf_call *, int64_t *, int64_t *), {own}_tf_run(tf_call *);",
                f"static const void *const {label}_weights[] = {{",
                *(f"  {self._weights_symbol} + {offset}," for offset in offsets),
                f"  0}};\nstatic const fault {label}_faults[] = {{",
                *(
                    f"  {{{c_string(x.message.translate(_DETAILS))}, {int(x.assumption)}}},"
                    for x in artifact.faults
                ),
                f"  {{0}}}};\nstatic const program {label} = {{",
                f"  has_{self.word}, {own}_tf_sizes, {own}_tf_run,",
                f"  {label}_weights, {label}_faults, {int(artifact.draws)}, "
                f"{int(opened is not None)}, "
                f"{{{', '.join(is_open)}}}, {general},",
                f"  {slot_fields(artifact)}}};",
            ]
            general = f"&{label}"
        return self.only_here("\n".join(lines))

    def only_here(self, text: str) -> str:
        return f"#ifdef __{self.family}__\n{text}\n#endif"

    def _programs(self) -> Iterator[tuple[str, Artifact]]:
        return zip((self.word, f"{self.word}_general"), self.artifacts, strict=False)

    @property
    def _weights_symbol(self) -> str:
        return f"{self.prefix}_{self.word}_weights"

    @cached_property
    def _weights(self) -> tuple[list[bytes | Array], list[list[int]]]:
        """The pieces of the file, and each program's offsets. What both hold is there once."""
        pieces: list[bytes | Array] = []
        places: dict[tuple[int, int], int] = {}
        end = 0

        def place(weight: Array) -> int:
            nonlocal end
            weight = flat_bytes(weight)
            key = weight.ctypes.data, weight.nbytes
            if key not in places:
                places[key], padding = end, -weight.nbytes % ALIGNMENT
                pieces.extend([weight, bytes(padding)])
                end += weight.nbytes + padding
            return places[key]

        return pieces, [list(map(place, artifact.weights)) for artifact in self.artifacts]

    @property
    def _tail(self) -> str:
        target = self.target
        wanted = [
            f"__{self.family}__",
            *(x for name, x in _MACROS.items() if name in target.features),
        ]
        return (
            f"\n#if defined(TF_LANES) && (TF_LANES != {target.lanes}"
            f"{''.join(f' || !defined({x})' for x in wanted)})\n"
            f'#error "these kernels are for {target.name}: build them with '
            f'{" ".join(target.flags)} and no other -m flag"\n#endif\n'
            "#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__\n"
            '#error "these kernels give wrong results under -ffast-math"\n#endif\n'
        )
