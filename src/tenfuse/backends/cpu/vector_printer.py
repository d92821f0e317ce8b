"""Print loops whose values may be vectors: those that mention the lane variable.

    x[16*i + lane] if 16*i + lane < n   ->   tf_load_masked_f32v(x + 16*i, tf_lanes_below(n - 16*i))

Reading one takes a plain, masked, reversed, shuffled or strided load where the address and the
guard allow, and otherwise a gather.
"""

from __future__ import annotations

from tenfuse.backends.cpu.cycles import picks_from_vectors, spreads_over_vectors
from tenfuse.backends.cpu.vector_index import (
    as_mask,
    as_vector,
    is_bound,
    lane_offsets,
    varying_part,
)
from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, ZERO, Index, Op, constant, exact_quotient, product, substitute
from tenfuse.expr.index import Positive
from tenfuse.expr.node import Node
from tenfuse.expr.value import Apply, Convert, FromIndex, Load, Value, call, cast, const
from tenfuse.ir import loops as ir
from tenfuse.kernel.printer import Printer


class VectorPrinter(Printer):
    """`sorted` types need a sort function, and `zero_bytes` of zeros must be there to read."""

    def __init__(self, lanes: int) -> None:
        super().__init__()
        self.lanes, self.lane = lanes, ir.lane(lanes)
        self.sorted: set[tuple[DType, bool]] = set()  # with whether it is to give the keys
        self.zero_bytes = 0
        self.declarations: set[str] = set()

    def address(self, place: Load) -> str:
        """Of the first lane."""
        return f"{place.buffer} + ({self.index(substitute(place.index[0], {self.lane: ZERO}))})"

    def is_vector(self, node: Node) -> bool:
        return self.lane in node.variables

    def vector(self, value: Value) -> str:
        text = self._value(value)
        return (
            text if self.is_vector(value) else f"tf_splat_{self.type_of(value.dtype, True)}({text})"
        )

    def zeros(self, dtype: DType, count: int) -> str:
        self.zero_bytes = max(self.zero_bytes, count * dtype.bytes)
        return f"(const {self.type_of(dtype)} *)tf_zeros"

    def mask(self, test: Index, apart: int = 1, first: int = 0) -> str | None:
        """The lanes that pass, if the test is a conjunction of bounds on them.

        Where the lanes' elements lie `apart`, it is for the elements from number `first` on.
        """
        if len(test.terms) != 1 or test.terms[0][1] != 1:
            return None
        masks = []
        for atom in filter(self.is_vector, test.atoms):
            if not isinstance(atom, Positive) or not is_bound(atom, self.lane):
                return None
            stride, base = atom.operand.split(self.lane)
            step = stride.value or 0
            bound = (base - 1) // -step + 1 if step < 0 else -base // step + 1
            bound = bound * apart - first - (apart - 1) * (step < 0)
            if exact_quotient(bound, constant(self.lanes)) is not None:
                masks.append(f"tf_splat_b8v({self.index(bound)} {'>' if step < 0 else '<='} 0)")
            else:
                masks.append(f"tf_lanes_{'below' if step < 0 else 'from'}({self.index(bound)})")
        if (others := product(x.index for x in test.atoms if not self.is_vector(x))) is not ONE:
            masks.append(f"tf_splat_b8v({self.index(others)})")
        return f"({' & '.join(masks)})" if masks else "tf_splat_b8v(1)"

    def _index_vector(self, dtype: DType, index: Index) -> str:
        if dtype is DType.BOOL:
            return self.mask(index) or self.vector(as_mask(index, self.lane))
        if index.variable:
            return f"tf_iota_{self.type_of(dtype, True)}()"
        return self.vector(cast(as_vector(index, self.lane), dtype))

    def _dense_mask(self, guard: Index, step: int) -> str:
        mask = self.vector(as_mask(guard, self.lane))
        return f"tf_reverse_b8v({mask})" if step < 0 else mask

    def _places(self, place: Load, may_be_narrow: bool) -> tuple[str, bool]:
        """An address, each lane's offset from it and the mask. And whether offsets are 32 bits."""
        varying = varying_part(place.index[0], self.lane)
        offsets = as_vector(varying, self.lane)
        offsets = offsets if may_be_narrow else cast(offsets, DType.INT64)
        mask = self.vector(as_mask(place.guard, self.lane))
        start = f"{place.buffer} + ({self.index(place.index[0] - varying)})"
        return f"{start}, {self.vector(offsets)}, {mask}", offsets.dtype is DType.INT32

    def _split_guard(self, guard: Index) -> tuple[Index, Index]:
        """A factor that is the same in all lanes, and the rest. Ranges are checked only last."""
        if not self.is_vector(guard):
            return guard, ONE
        atoms = guard.atoms if len(guard.terms) == 1 else ()
        rest = [x.index for x in atoms if self.is_vector(x) or x.reads_data]
        common = product(x.index for x in atoms if x.index not in rest)
        return common, guard if common is ONE else product(rest)

    def _load(self, place: Load) -> str:
        name, guard = self.type_of(place.dtype, True), place.guard
        stride = place.index[0].stride(self.lane)
        step = None if stride is None else stride.value
        if step in (1, -1):
            start = self.address(place) + (f" - {self.lanes - 1}" if step < 0 else "")
            reverse = f"tf_reverse_{name}" if step < 0 else ""
            # With all lanes off, a load from a page that is not there takes hundreds of cycles.
            common, guard = self._split_guard(guard)
            if common is not ONE:
                start = f"{self.index(common)} ? {start} : {self.zeros(place.dtype, self.lanes)}"
            if not self.is_vector(guard):
                return f"{reverse}(tf_load_{name}({start}))"
            return f"{reverse}(tf_load_masked_{name}({start}, {self._dense_mask(guard, step)}))"
        if step == 0:  # Only the guard differs from lane to lane.
            mask, zero = self.vector(as_mask(guard, self.lane)), f"({name}){{0}}"
            element = f"tf_mask_bits({mask}) ? *({self.address(place)}) : 0"
            return f"tf_select_{name}({mask}, tf_splat_{name}({element}), {zero})"
        if picked := self._picked(place, step):
            return picked
        if stride is not None and guard is ONE:
            return f"tf_load_strided_{name}({self.address(place)}, {self.index(stride)})"
        places, narrow = self._places(place, self.lanes == 16 and place.dtype.bytes == 4)
        return f"tf_gather_{'near_' * narrow}{name}({places})"

    def _picked(self, place: Load, step: int | None) -> str | None:
        """Out of whole vectors, if the lanes' elements lie close together in a fixed pattern."""
        name, lanes, guard = self.type_of(place.dtype, True), self.lanes, place.guard
        varying = varying_part(guard, self.lane)
        offsets, passing = lane_offsets(place.index[0], self.lane), [1] * lanes
        scalar = product(x.index for x in guard.atoms if not self.is_vector(x))
        bounded = varying is not ZERO and (step or 0) > 0 and self.mask(guard) is not None
        if varying is not ZERO and not bounded:
            tests = product(x.index for x in guard.atoms if self.is_vector(x))
            passing = (tests * scalar is guard and lane_offsets(tests, self.lane)) or []
        elif varying is ZERO:
            scalar = guard
        wanted = {n: x for n, x in enumerate(offsets or ()) if passing and passing[n]}
        if not wanted:
            return None
        low, end = min(wanted.values()), max(wanted.values()) + 1
        parts = -((low - end) // lanes)
        if not picks_from_vectors(max(parts, 2), place.dtype, lanes):
            return None
        base = place.index[0] - varying_part(place.index[0], self.lane)
        loaded = []
        # The last vector ends with the last element.
        firsts = [max(low, min(low + part * lanes, end - lanes)) for part in range(parts)]
        for first in firsts:
            start = f"{place.buffer} + ({self.index(base + first)})"
            if bounded:
                mask = self.mask(guard, step or 0, first)
            else:
                mask = f"tf_lanes_below({end - low})" if end - low < lanes else None
            if scalar is not ONE:
                start = f"{self.index(scalar)} ? {start} : {self.zeros(place.dtype, lanes)}"
            loaded.append(
                f"tf_load_masked_{name}({start}, {mask})" if mask else f"tf_load_{name}({start})"
            )
        text, held = loaded[0], [(wanted.get(n, low) - low) % lanes for n in range(lanes)]
        for first, vector in list(zip(firsts, loaded, strict=True))[parts > 1 :]:
            places = (wanted.get(n, low) - first for n in range(lanes))
            order = (
                lanes + place if 0 <= place < lanes else at
                for place, at in zip(places, held, strict=True)
            )
            text = f"TF_SHUFFLE(32, {text}, {vector}, {', '.join(map(str, order))})"
            held = list(range(lanes))
        if len(wanted) < lanes:
            return (
                f"tf_select_{name}({self.vector(as_mask(guard, self.lane))}, {text}, ({name}){{0}})"
            )
        return text

    def _compute(self, value: Value) -> str:
        match value:
            case ir.Across(dtype, how, combiner, inner):
                name = f"{how}_{combiner.value}" if combiner else how
                return f"tf_{name}_{self.type_of(dtype, True)}({self.vector(inner)})"
            case ir.Intrinsic(_, routine, operands):
                each = self.vector if self.is_vector(value) else self.scalar
                return f"tf_{routine}({', '.join(map(each, operands))})"
            case _ if not self.is_vector(value):
                return super()._compute(value)
            case Apply(_, op, operands):
                name = self.type_of(operands[-1].dtype, True)
                self.calls.add((op, operands[-1].dtype))
                return f"tf_{op.value}_{name}({', '.join(map(self.vector, operands))})"
            case Convert(dtype, inner, False) if _is_clamped(inner, dtype):
                return f"({self.type_of(dtype, True)})tf_small_to_integer({self.vector(inner)})"
            case Convert(dtype, inner, keep_bits):
                types = f"{self.type_of(inner.dtype)}_{self.type_of(dtype, True)}"
                return f"tf_{'bitcast' if keep_bits else 'cast'}_{types}({self.vector(inner)})"
            case FromIndex(dtype, index):
                return self._index_vector(dtype, index)
            case Load():
                return self._load(value)
        raise AssertionError(value)

    def _statement(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Pointer(name, place, count, dtype):
                zeros = self.zeros(place.dtype, count)
                found = f"{self.index(place.guard)} ? {self.address(place)} : {zeros}"
                pointer = f"const {self.type_of(dtype)} *"
                self.line(f"{pointer}const {name} = ({pointer})({found});")
            case ir.Prefetch(place):
                self.line(f"tf_prefetch({self.address(place)});")
            case ir.Once(key, body):
                with self.block(f"if (tf_is_new(launch, thread, {self.index(key)}))"):
                    self.body(body)
            case ir.SortRow(order, keys, count, descending, wanted, first):
                self.sorted.add((keys.dtype, first is not None))
                self.types.add(DType.FLOAT64 if first is None else keys.dtype)
                places = f"{self.address(order)}, {self.address(keys)}"
                last = self.index(count if wanted is None else wanted)
                name, rest = "sort", f"{last}, {int(descending)}"
                if first is not None:
                    name, rest = "sorted", f"{self.index(first)}, {last}"
                self.line(f"tf_{name}_{keys.dtype.value}({places}, {self.index(count)}, {rest});")
            case ir.TransposeBlock(target, target_stride, origin, origin_stride, rows, columns):
                sides = (origin, origin_stride), (target, target_stride)
                text = ", ".join(f"{self.address(x)}, {self.index(stride)}" for x, stride in sides)
                text += f", {self.index(rows)}, {self.index(columns)}"
                self.line(f"tf_transpose_{8 * origin.dtype.bytes}({text});")
            case ir.Call(function, target, operands):
                types = ("const void *" if isinstance(x, Load) else "i64" for x in operands)
                self.declarations.add(f"TF_SHARED void {function}(void *, {', '.join(types)});")
                parts = (
                    self.address(x) if isinstance(x, Load) else self.index(x)
                    for x in (target, *operands)
                )
                self.line(f"{function}({', '.join(parts)});")
                self.recent = {}
            case _:
                super()._statement(statement)

    def _for_local(self, local: ir.Local, value: Value) -> str:
        return self.vector(value) if local.lane else self.scalar(value)

    def _first_lanes(self, guard: Index) -> int:
        """How many pass, if always the first few. Without AVX-512, masked stores are slow."""
        if guard.variables != {self.lane} or guard.reads_data:
            return 0
        passing = [guard.evaluate({self.lane: n}) for n in range(self.lanes)]
        return sum(passing) if passing == sorted(passing, reverse=True) else 0

    def _store(self, store: ir.Store) -> None:
        place, value, guard = store.place, store.value, store.place.guard

        if not self.is_vector(place):
            super()._store(store)
            return
        name, stride = self.type_of(place.dtype, True), place.index[0].stride(self.lane)
        step = None if stride is None else stride.value
        if step in (1, -1):
            start, text = self.address(place), self.vector(value)
            if step < 0:
                start, text = f"{start} - {self.lanes - 1}", f"tf_reverse_{name}({text})"
            if not self.is_vector(guard):
                test = "" if guard is ONE else f"if ({self.index(guard)}) "
                self.line(
                    f"{test}tf_{'stream' if store.stream else 'store'}_{name}({start}, {text});"
                )
            elif step > 0 and self.lanes < 16 and (count := self._first_lanes(guard)):
                self.line(f"tf_store_first_{name}({start}, {text}, {count});")
            else:
                self.line(
                    f"tf_store_masked_{name}({start}, {text}, {self._dense_mask(guard, step)});"
                )
        elif step and spreads_over_vectors(step, place.dtype, self.lanes) and self.mask(guard):
            start, text = self.address(place), self.vector(value)
            for first in range(0, step * self.lanes, self.lanes):
                places = range(first, first + self.lanes)
                order = ", ".join(str(n // step) for n in places)
                bits = sum(1 << n for n, at in enumerate(places) if at % step == 0)
                mask = f"tf_mask_of({bits:#x}) & {self.mask(guard, step, first)}"
                spread = f"TF_SHUFFLE(32, {text}, {text}, {order})"
                self.line(f"tf_store_masked_{name}({start} + {first}, {spread}, {mask});")
        elif stride is not None and guard is ONE:
            spaced = f"{self.address(place)}, {self.index(stride)}"
            self.line(f"tf_store_strided_{name}({spaced}, {self.vector(value)});")
        else:
            self.line(f"tf_scatter_{name}({self._places(place, False)[0]}, {self.vector(value)});")


def _is_clamped(value: Value, dtype: DType) -> bool:
    """Whether it is a float32 that `saturate` has brought into the range of a short integer."""
    if value.dtype is not DType.FLOAT32 or not dtype.is_integer or dtype.bytes > 2:
        return False
    low, high = (const(x, value.dtype) for x in (dtype.lowest, dtype.highest))
    match value:
        case Apply(_, Op.SELECT, (_, Apply(_, Op.SELECT, (_, x, _)), _)):
            raised = call(Op.SELECT, call(Op.LT, low, x), x, low)
            return value is call(Op.SELECT, call(Op.LT, raised, high), raised, high)
    return False
