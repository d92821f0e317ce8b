"""The same kernels under clang, and on NEON by way of exported C and an emulator."""

from dataclasses import replace

import numpy as np
import pytest
from support import fuzz
from support.exported import ARM_CLANG, ARM_GCC, CLANG, Exported
from support.programs import Program

from tenfuse.base.dtypes import DType
from tenfuse.frontends.primitives import cast, contract
from tenfuse.system.target import named_target

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(300, 316))
def test_random_graphs_under_clang(seed, monkeypatch):
    monkeypatch.setenv("CC", CLANG.require().compiler)
    fuzz.check(fuzz.random_case(seed))


@pytest.mark.parametrize("seed", range(316, 328))
def test_random_graphs_on_neon(seed):
    case = replace(fuzz.random_case(seed), cpu="armv8.2-a+dotprod" if seed % 2 else "armv8-a")
    fuzz.check_exported(case, ARM_GCC if seed % 3 else ARM_CLANG)


@pytest.mark.parametrize("toolchain", [ARM_GCC, ARM_CLANG], ids=["gcc", "clang"])
@pytest.mark.parametrize("cpu", ["armv8-a", "armv8.2-a+dotprod"])
def test_products_of_bytes_are_exact_on_arm(cpu, toolchain, tmp_path):
    random, kinds = np.random.default_rng(0), (DType.INT8, DType.UINT8)

    def any_bytes(kind, *shape):
        values = np.r_[np.arange(256), [0, 127, 128, 255] * 64]
        return random.choice(values, shape).astype(kind.numpy)

    weights = [any_bytes(kind, 64, 27) for kind in kinds]

    def products(*inputs):
        wide = [cast(inputs[0].builder.constant(w), DType.INT32) for w in weights]
        return tuple(
            contract(cast(x, DType.INT32), "mk", w, "kn", "mn") for x in inputs for w in wide
        )

    program = Program(products, *((kind, (7, 64)) for kind in kinds), target=named_target(cpu))
    inputs = {f"x{n}": any_bytes(kind, 7, 64) for n, kind in enumerate(kinds)}
    outputs = Exported.of(program.compiled.artifact, cpu, tmp_path, toolchain).run(inputs)
    wanted = [x.astype(np.int32) @ w.astype(np.int32) for x in inputs.values() for w in weights]
    np.testing.assert_array_equal(list(outputs.values()), wanted, strict=True)

    # SDOT and UDOT on four lanes differ from each other in bit 29 alone.
    objects = (tmp_path / "generated" / "objects").glob("*kernels*.o")
    words = np.concatenate([np.fromfile(path, np.uint32) for path in objects])
    assert ((words & 0xDFE0FC00 == 0x4E809400).sum() >= 4) == cpu.endswith("dotprod")
