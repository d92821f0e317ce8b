"""The two thin printers: how CUDA and OpenCL open a kernel. Their headers hold all the rest.

    k0, 256 threads, x   ->   __global__ void __launch_bounds__(256) k0(..., const f32 *x)

Every argument is one 64-bit word: some numbers, then an address for each buffer.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tenfuse.base.records import record


@record
class Buffer:
    """A pointer to `element`. If `apart`, no other buffer or thread changes what a thread reads."""

    name: str
    element: str
    apart: bool


def open_cuda(
    name: str, threads: int, words: Sequence[str], buffers: Sequence[Buffer]
) -> list[str]:
    arguments = [f"const i64 {word}" for word in words]
    arguments += [f"{x.element} *const {'__restrict__ ' * x.apart}{x.name}" for x in buffers]
    return [
        f'extern "C" __global__ void __launch_bounds__({threads}) {name}(',
        f"    {', '.join(arguments)}) {{",
    ]


def open_opencl(
    name: str, threads: int, words: Sequence[str], buffers: Sequence[Buffer]
) -> list[str]:
    arguments = (f"const i64 {x}" for x in (*words, *(f"{x.name}_at" for x in buffers)))
    pointers = ((x.name, f"__global {x.element} *") for x in buffers)
    return [
        f"__kernel __attribute__((reqd_work_group_size({threads}, 1, 1))) void {name}(",
        f"    TF_BUFFERS, __local uint4 *tf_shared, {', '.join(arguments)}) {{",
        *(f"  {kind}const {x} = ({kind})TF_ADDRESS({x}_at);" for x, kind in pointers),
    ]


Opening = Callable[[str, int, Sequence[str], Sequence[Buffer]], list[str]]
OPENINGS: dict[str, Opening] = {"cuda": open_cuda, "opencl": open_opencl}
# The headers by which the host program reaches the device.
LAUNCHERS = {"cuda": ("launch.h", "launch_cuda.h"), "opencl": ("launch.h",)}
