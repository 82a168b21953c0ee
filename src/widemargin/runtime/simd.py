"""Explicit vectors for compiled code.

A `Vector` fills a few machine registers with float32 or float64 lanes. It is one of LLVM's
portable vector types, so the same source becomes AVX-512, AVX2 or NEON. Vectors take
`+ - * /` with each other and with scalars, which are spread over the lanes.
Array offsets count elements from the start of a contiguous array, whatever its shape.
"""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model


def _features() -> str:
    features = config.CPU_FEATURES
    features = binding.get_host_cpu_features().flatten() if features is None else features
    return features if config.ENABLE_AVX else ""


# Four vectors of sums, and one of operands, must fit in the processor's registers.
VECTOR_BYTES = 256 if "+avx512f" in _features() else 64
HAS_PAIR_PRODUCTS = "+avx2" in _features()  # whether `add_pair_products` is one or two instructions
LANES = {np.float32: VECTOR_BYTES // 4, np.float64: VECTOR_BYTES // 8}
WIDE_BYTES = 256  # for loops that keep a single vector of sums
SQUARE_BYTES = 32  # the side of the squares that `transpose` moves
_ADDERS_COMPARE = (config.CPU_NAME or binding.get_host_cpu_name()) == "znver5"
_I32 = ir.IntType(32)
_BOUNDSCHECK = bool(config.BOUNDSCHECK)


class Vector(types.Type):
    def __init__(self, dtype: types.Float, size: int = VECTOR_BYTES) -> None:
        self.dtype = dtype
        self.lanes = size * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype} x {self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _spread(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(
        empty, context.cast(builder, value, given, vector.dtype), _I32(0)
    )
    return builder.shuffle_vector(first, empty, ir.VectorType(_I32, vector.lanes)(None))


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    vector = _vector_among(*signature.args)
    return [
        _spread(context, builder, value, given, vector)
        for value, given in zip(values, signature.args, strict=True)
    ]


def _vector_among(*given: Any) -> Any:
    return next((each for each in given if isinstance(each, Vector)), None)


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    @infer_global(symbol)
    class Typing(AbstractTemplate):
        def generic(self, given: Any, _: Any) -> Any:
            vector = _vector_among(*given)
            return None if vector is None else vector(*given)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, signature, values)
        return getattr(builder, instruction)(*operands, flags=["contract"])

    for pair in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(symbol, *pair)(emit)


for _name in ("add", "sub", "mul"):
    _define_operator(getattr(operator, _name), f"f{_name}")
    _define_operator(getattr(operator, f"i{_name}"), f"f{_name}")
_define_operator(operator.truediv, "fdiv")


def _pointer(context: Any, builder: Any, signature: Any, values: Any, count: int) -> Any:
    """Where `count` elements begin, given an array and an offset as the first two arguments."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    offset = context.cast(builder, values[1], signature.args[1], types.intp)
    if _BOUNDSCHECK:
        for index in (offset, builder.add(offset, offset.type(count - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    run = ir.VectorType(context.get_value_type(signature.args[0].dtype), count)
    return builder.bitcast(builder.gep(array.data, [offset]), run.as_pointer()), run


def _makers(size: int) -> tuple[Any, Any, Any]:
    """`lanes`, `full` and `load` for vectors of `size` bytes."""

    @intrinsic
    def lanes(_: Any, array: Any) -> Any:
        """How many elements of this array one vector holds."""

        def emit(context: Any, *_: Any) -> Any:
            return context.get_constant(types.intp, Vector(array.dtype, size).lanes)

        return types.intp(array), emit

    @intrinsic
    def full(_: Any, array: Any, value: Any) -> Any:
        """A vector of the array's type with `value` in every lane."""
        vector = Vector(array.dtype, size)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _spread(context, builder, values[1], signature.args[1], vector)

        return vector(array, value), emit

    @intrinsic
    def load(_: Any, array: Any, offset: Any) -> Any:
        vector = Vector(array.dtype, size)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointer, run = _pointer(context, builder, signature, values, vector.lanes)
            return builder.load(pointer, align=4, typ=run)

        return vector(array, offset), emit

    return lanes, full, load


lanes, full, load = _makers(VECTOR_BYTES)
wide_lanes, wide_full, wide_load = _makers(WIDE_BYTES)


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, _ = _pointer(context, builder, signature, values, vector.lanes)
        builder.store(values[2], pointer, align=4)

    return (types.void(array, offset, vector), emit) if array.dtype == vector.dtype else None


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Begin to load an element's cache line. An offset beyond the array does no harm."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        at = builder.gep(data, [context.cast(builder, values[1], offset, types.intp)])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # To read, into the nearest cache, as data.
        builder.call(function, [builder.bitcast(at, cgutils.voidptr_t), _I32(0), _I32(3), _I32(1)])

    return types.void(array, offset), emit


@intrinsic
def add_into(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Add the lanes to as many elements of a float64 array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, run = _pointer(context, builder, signature, values, vector.lanes)
        total = builder.fadd(builder.load(pointer, align=4, typ=run), builder.fpext(values[2], run))
        builder.store(total, pointer, align=4)

    return types.void(array, offset, vector), emit


@intrinsic
def transpose(_: Any, array: Any, source: Any, source_stride: Any, target: Any, stride: Any) -> Any:
    """Copy a square, transposed, from one offset to another. Its lines are a stride apart."""
    side = SQUARE_BYTES * 8 // array.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def row(offset: Any, step: Any, i: int) -> Any:
            at = builder.add(offset, builder.mul(step, step.type(i)))
            return _pointer(context, builder, signature, (values[0], at), side)

        def shuffle(a: Any, b: Any, order: list[int]) -> Any:
            return builder.shuffle_vector(a, b, ir.VectorType(_I32, side)(order))

        pointers = [row(values[1], values[2], i) for i in range(side)]
        rows = [builder.load(pointer, align=4, typ=run) for pointer, run in pointers]
        # Each stage swaps one bit of the row's number with the same bit of the column's.
        for bit in (1 << k for k in range(side.bit_length() - 1)):
            low = [k - bit + side if k & bit else k for k in range(side)]
            high = [k + bit for k in low]
            for i in (i for i in range(side) if not i & bit):
                pair = rows[i], rows[i + bit]
                rows[i], rows[i + bit] = shuffle(*pair, low), shuffle(*pair, high)
        for i in range(side):
            builder.store(rows[i], row(values[3], values[4], i)[0], align=4)

    return types.void(array, *[types.intp] * 4), emit


@intrinsic
def if_greater(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if left > right else otherwise`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b, yes, no = _operands(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered(">", a, b), yes, no)

    return _vector_among(left, right)(left, right, then, otherwise), emit


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    """`right` wherever `left` is NaN."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _larger(builder, *_operands(context, builder, signature, values))

    return _vector_among(left, right)(left, right), emit


def _call(builder: Any, name: str, vector: Vector, value: Any) -> Any:
    """One of LLVM's functions of a vector."""
    name = f"llvm.{name}.v{vector.lanes}f{vector.dtype.bitwidth}"
    kind = ir.FunctionType(value.type, [value.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [value])


@intrinsic
def add_minimum(_: Any, total: Any, left: Any, right: Any) -> Any:
    """total + min(left, right)"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        before, a, b = _operands(context, builder, signature, values)
        least = builder.select(builder.fcmp_ordered("<", a, b), a, b)
        if _ADDERS_COMPARE:  # so add on the multipliers, with a 1 that LLVM may not fold away
            one = _call(builder, "arithmetic.fence", total, a.type([1.0] * total.lanes))
            least = builder.fmul(least, one, flags=["contract"])
        return builder.fadd(before, least, flags=["contract"])

    return total(total, left, right), emit


@intrinsic
def add_pair_products(_: Any, total: Any, left: Any, right: Any) -> Any:
    """Take each float32 lane as two 16-bit integers, and add both products to a 32-bit one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        before, *pairs = _operands(context, builder, signature, values)
        count, sums = 2 * total.lanes, ir.VectorType(_I32, total.lanes)
        halves = (builder.bitcast(each, ir.VectorType(ir.IntType(16), count)) for each in pairs)
        products = builder.mul(*(builder.sext(each, ir.VectorType(_I32, count)) for each in halves))
        even, odd = (
            builder.shuffle_vector(products, products, sums(list(range(k, count, 2))))
            for k in range(2)
        )
        # The fence keeps LLVM from reordering the sums, after which it would not know the pattern.
        both = _call(
            builder, "arithmetic.fence", total, builder.bitcast(builder.add(even, odd), before.type)
        )
        after = builder.add(builder.bitcast(before, sums), builder.bitcast(both, sums))
        return builder.bitcast(after, before.type)

    return total(total, left, right), emit


@intrinsic
def from_integers(_: Any, vector: Any) -> Any:
    """The values of the sums from `add_pair_products`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integers = builder.bitcast(values[0], ir.VectorType(_I32, vector.lanes))
        return builder.sitofp(integers, values[0].type)

    return vector(vector), emit


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, values: _call(builder, "sqrt", vector, values[0])


def _largest(builder: Any, value: Any) -> Any:
    while (half := value.type.count // 2) >= 1:
        low, high = (
            builder.shuffle_vector(value, value, ir.VectorType(_I32, half)(list(part)))
            for part in (range(half), range(half, 2 * half))
        )
        value = _larger(builder, low, high)
    return builder.extract_element(value, _I32(0))


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    """The largest lane."""
    return vector.dtype(vector), lambda _, builder, __, values: _largest(builder, values[0])


@intrinsic
def locate(_: Any, vector: Any, offsets: Any) -> Any:
    """Finish an argmax: the first largest lane's number, plus that lane of `offsets`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        top = _spread(context, builder, _largest(builder, values[0]), vector.dtype, vector)
        hits = builder.bitcast(
            builder.fcmp_unordered("==", values[0], top), ir.IntType(vector.lanes)
        )
        lane = builder.zext(builder.cttz(hits, cgutils.true_bit), cgutils.intp_t)
        offset = builder.fptosi(builder.extract_element(values[1], lane), cgutils.intp_t)
        return builder.add(offset, lane)

    return types.intp(vector, offsets), emit


@cache
def _exp2_series(degree: int) -> list[float]:
    """Coefficients of 2**x on [-1/2, 1/2]: Taylor's, with the tail folded into lower terms."""
    slope = np.polynomial.Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, 20)])
    series = slope.convert(domain=[-0.5, 0.5], kind=np.polynomial.Chebyshev).truncate(degree)
    return [1.0, *np.real(series.convert(kind=np.polynomial.Polynomial).coef)]


@intrinsic
def exp2(_: Any, vector: Any) -> Any:
    """2**x to a few units in the last place, for x far from overflow.

    Tiny results are held at 2**-60 (float32) or 2**-500, because products of smaller ones
    would be denormal, which is slow.
    """
    bits = vector.dtype.bitwidth
    mantissa, degree, floor = (23, 5, -60.0) if bits == 32 else (52, 11, -500.0)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def constant(value: float) -> Any:
            scalar = context.get_constant(vector.dtype, value)
            return _spread(context, builder, scalar, vector.dtype, vector)

        x = _larger(builder, values[0], constant(floor))
        # Adding this leaves round(x) in the low bits of the mantissa.
        shifter = constant(1.5 * 2.0**mantissa)
        shifted = builder.fadd(x, shifter)
        fraction = builder.fsub(x, builder.fsub(shifted, shifter))
        *lower, top = _exp2_series(degree)
        series = constant(top)
        for coefficient in reversed(lower):
            series = builder.fmul(series, fraction, flags=["contract"])
            series = builder.fadd(series, constant(coefficient), flags=["contract"])
        integers = ir.VectorType(ir.IntType(bits), vector.lanes)
        exponent = builder.shl(builder.bitcast(shifted, integers), integers(mantissa))
        return builder.bitcast(builder.add(builder.bitcast(series, integers), exponent), x.type)

    return vector(vector), emit
