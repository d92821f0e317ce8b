"""A matrix of weights with 2, 4 or 8 bits each, and a scale and a zero point for each block.

    w[column, k] == (field[column, k] - zero[column, k // block]) * scale[column, k // block]

It has one layout, for every target and every reader, so it is held once. Columns come in groups of
16. A group has its scales, then its zero points, each block by block, and then its fields: words of
32 bits, one for each column in turn. `word >> (n * bits)`, masked, has a field in each byte, and
those are the word's neighbors 4n to 4n + 3, as a dot product of bytes takes them.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from tenfuse.base.dtypes import ALIGNMENT, Array, DType
from tenfuse.base.records import record
from tenfuse.expr import Index, Op
from tenfuse.expr.value import Convert, Value, call, cast, const, from_index, load

GROUP = 16


@record
class BlockFormat:
    """Without a type for `zeros`, each is half of the fields' range."""

    bits: int
    block: int
    depth: int
    scales: DType
    zeros: DType | None

    @property
    def blocks(self) -> int:
        return -(-self.depth // self.block)

    @property
    def zeros_at(self) -> int:
        """This and the next two are in bytes, within a group."""
        return self.blocks * GROUP * self.scales.bytes

    @property
    def fields_at(self) -> int:
        end = self.zeros_at + self.blocks * GROUP * (self.zeros.bytes if self.zeros else 0)
        return end + -end % ALIGNMENT

    @property
    def group_bytes(self) -> int:
        return self.fields_at + self.blocks * self.block * GROUP * self.bits // 8

    def element(self, buffer: str, column: Index, k: Index, guard: Index) -> Value:
        """One weight, read from the matrix as a buffer of uint32."""
        group, lane = column // GROUP * (self.group_bytes // 4), column % GROUP

        def bits(word: Index, shift: Index) -> Value:
            whole = load(DType.UINT32, buffer, (group + word,), guard)
            return call(Op.SHR, whole, cast(from_index(shift), DType.UINT32))

        def of_block(start: int, dtype: DType) -> Value:
            number, each = k // self.block * GROUP + lane, 4 // dtype.bytes
            found = bits(start // 4 + number // each, number % each * 8 * dtype.bytes)
            stored = Convert(dtype, cast(found, DType.of(f"u{dtype.bytes}")), True)
            return cast(stored if dtype.is_float else stored.operand, DType.FLOAT32)

        each = 32 // self.bits
        word = self.fields_at // 4 + k // each * GROUP + lane
        field = bits(word, k % 4 * 8 + k % each // 4 * self.bits)
        field = cast(call(Op.AND, field, const((1 << self.bits) - 1, DType.UINT32)), DType.FLOAT32)
        middle = const(1 << self.bits - 1, DType.FLOAT32)
        zero = of_block(self.zeros_at, self.zeros) if self.zeros else middle
        return call(Op.MUL, call(Op.SUB, field, zero), of_block(0, self.scales))


@record(eq=False)
class QuantizedMatrix:
    """`stored` has each column's fields in bytes, lowest first. The others have one for a block."""

    bits: int
    block: int
    depth: int
    stored: Array
    scales: Array
    zeros: Array | None

    @cached_property
    def format(self) -> BlockFormat:
        """Scales and zero points take the narrowest type that holds them exactly."""
        scales = _narrowest(self.scales, DType.BFLOAT16, DType.FLOAT16)
        centered = self.zeros is None or bool((self.zeros == 1 << self.bits - 1).all())
        zeros = None if self.zeros is None or centered else _narrowest(self.zeros, DType.UINT8)
        return BlockFormat(self.bits, self.block, self.depth, scales, zeros)

    def dequantized(self) -> Array:
        fields = split_fields(self.stored, self.bits).reshape(*self.scales.shape, self.block)
        zeros = 1 << self.bits - 1 if self.zeros is None else self.zeros[..., None]
        real = (fields - np.asarray(zeros, np.float32)) * self.scales[..., None].astype(np.float32)
        whole: Array = real.reshape(len(real), -1)[:, : self.depth]
        return whole

    @cached_property
    def packed(self) -> Array:
        """Flat, as uint32."""
        form, groups = self.format, -(-len(self.stored) // GROUP)
        packed = np.zeros((groups, form.group_bytes), np.uint8)
        parts = [(0, self.scales, form.scales)]
        if self.zeros is not None and form.zeros:
            parts.append((form.zeros_at, self.zeros, form.zeros))
        for start, values, dtype in parts:
            by_group = _in_groups(values.astype(dtype.numpy)).view(np.uint8)
            packed[:, start : start + by_group.shape[1]] = by_group
        step = max(1, (1 << 18) // form.group_bytes)  # so that the work stays in the cache
        for first in range(0, groups, step):
            columns = np.ascontiguousarray(self.stored[first * GROUP : (first + step) * GROUP])
            words = _in_groups(_interleaved(columns.view(np.uint32), self.bits))
            packed[first : first + step, form.fields_at :] = words.view(np.uint8)
        return packed.view(np.uint32).reshape(-1)

    def __repr__(self) -> str:
        return f"{self.bits} bits in blocks of {self.block}"


def split_fields(stored: Array, bits: int) -> Array:
    """One to a byte."""
    parts = [stored >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(len(stored), -1)


def _interleaved(words: Array, bits: int) -> Array:
    """Field 4n + j of each word moves to byte j, at the bit n * bits."""
    swaps = {
        8: (),
        4: ((8, 0x0000FF00), (4, 0x00F000F0)),
        2: ((12, 0x0000F0F0), (6, 0x00CC00CC)),
    }
    for distance, mask in swaps[bits]:
        moved = (words >> distance ^ words) & mask
        words = words ^ moved ^ moved << distance
    return words


def _in_groups(values: Array) -> Array:
    """[column, n] as [group, n * GROUP + column in group], filled up with zeros."""
    if missing := -len(values) % GROUP:
        values = np.concatenate([values, np.zeros((missing, values.shape[1]), values.dtype)])
    grouped = values.reshape(-1, GROUP, values.shape[1]).transpose(0, 2, 1)
    return np.ascontiguousarray(grouped).reshape(len(grouped), -1)


def _narrowest(values: Array, *dtypes: DType) -> DType:
    wide = values.astype(np.float32, copy=False)
    with np.errstate(all="ignore"):
        exact = (x for x in dtypes if np.array_equal(wide.astype(x.numpy).astype(np.float32), wide))
        return next(exact, DType.FLOAT32)
