"""Vectors of floats for kernels: one value that fills a few SIMD registers.

Numba's automatic vectoriser cannot keep sums in registers across a loop, turn a comparison
into a bit mask, or vectorise `exp`. These few operations can. They lower to LLVM's portable
vector instructions, so the same kernel runs on any processor. Vectors take `+ - * /` and
`abs`, and a scalar operand is repeated in every lane. Indices are flat and unchecked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from foldfit.blocks.kernels import helper


def _register_bytes() -> int:
    features = config.CPU_FEATURES
    try:
        features = binding.get_host_cpu_features().flatten() if features is None else features
    except RuntimeError:  # LLVM cannot tell on every platform
        features = ""
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


DOUBLES = _register_bytes() // 8  # float64 lanes in one register
WIDE = 8 * DOUBLES  # lanes in four float32 registers; at most 64, so a mask fits an integer

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
Emit = Callable[..., Any]


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


def _primitive(typer: Emit) -> Emit:
    return cast(Emit, intrinsic(prefer_literal=True)(typer))


def _first_vector(kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _Vector)), None)


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: _Vector) -> Any:
    """`value` itself if it is a vector, else the scalar in every lane."""
    if isinstance(kind, _Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), None)
    scalar = context.cast(builder, value, kind, vector.dtype)
    first = builder.insert_element(empty, scalar, _INT32(0))
    return builder.shuffle_vector(
        first, empty, ir.Constant(ir.VectorType(_INT32, vector.lanes), None)
    )


def _lanewise(emit: Emit) -> Emit:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _first_vector(signature.args)
        operands = zip(values, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, *pair, vector) for pair in operands))

    return lower


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Call the LLVM intrinsic `name`, overloaded on its last operand."""
    vector = values[-1].type
    suffix = f"v{vector.count}f{64 if vector.element == ir.DoubleType() else 32}"
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}")
    return builder.call(function, values, fastmath=("reassoc", "nnan") if "reduce" in name else ())


def _named(name: str) -> Emit:
    return _lanewise(lambda builder, *values: _call(builder, name, values[0].type, *values))


def _register_operator(function: Any, instruction: str) -> None:
    type_callable(function)(lambda _: lambda left, right: _first_vector((left, right)))
    lower = _lanewise(lambda builder, left, right: getattr(builder, instruction)(left, right))
    for kinds in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *kinds)(lower)


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")
type_callable(abs)(lambda _: lambda value: _first_vector((value,)))
lower_builtin(abs, _Vector)(_named("fabs"))


def _address(context: Any, builder: Any, signature: Any, values: Any, pointee: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    start = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [start]), pointee.as_pointer())


def _shaped(array: Any, lanes: Any) -> _Vector:
    count = lanes.lanes if isinstance(lanes, _Vector) else lanes.literal_value
    return _Vector(array.dtype, count)


@_primitive
def zeros(_: Any, array: Any, lanes: Any) -> Any:
    """A vector of `array`'s element type. `lanes` is a constant, or a vector to match."""
    vector = _shaped(array, lanes)
    return vector(array, lanes), lambda context, *_: context.get_constant_null(vector)


@_primitive
def load(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    vector = _shaped(array, lanes)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, context.get_value_type(vector))
        return builder.load(address, align=4)

    return vector(array, start, lanes), lower


@_primitive
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, values[2].type)
        builder.store(values[2], address, align=4)

    return types.void(array, start, vector), lower


def _to_doubles(builder: Any, vector: Any) -> Any:
    kind = ir.VectorType(ir.DoubleType(), vector.type.count)
    return vector if vector.type == kind else builder.fpext(vector, kind)


@_primitive
def widened(_: Any, vector: Any) -> Any:
    """In float64."""
    return _Vector(types.float64, vector.lanes)(vector), _lanewise(_to_doubles)


@_primitive
def transpose(_: Any, array: Any, start: Any, step: Any, count: Any, out: Any, at: Any) -> Any:
    """Turn DOUBLES vectors, `step` apart from `start`, into columns of the float64 matrix `out`,
    from its element `at`. Only the first `count` are read: the last of those fills the rest."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, first, apart, known, target, corner = values
        width = builder.extract_value(context.make_array(out)(context, builder, target).shape, 1)

        def address(kind: Any, data: Any, base: Any, stride: Any, number: Any) -> Any:
            place = builder.add(base, builder.mul(stride, number))
            pointee = context.get_value_type(_Vector(kind.dtype, DOUBLES))
            return _address(context, builder, types.void(kind, types.intp), (data, place), pointee)

        lines, last, half = [], builder.sub(known, _INT64(1)), DOUBLES // 2
        for number in map(_INT64, range(DOUBLES)):
            read = builder.select(builder.icmp_signed("<", number, last), number, last)
            line = builder.load(address(array, source, first, apart, read), align=4)
            lines.append(_to_doubles(builder, line))
        riffle = [lane // 2 + lane % 2 * DOUBLES for lane in range(DOUBLES)]
        picks = [ir.VectorType(_INT32, DOUBLES)([n + skip for n in riffle]) for skip in (0, half)]
        for _ in range(half.bit_length()):  # log2(DOUBLES) perfect shuffles make a transposition
            pairs = zip(lines[:half], lines[half:], strict=True)
            lines = [builder.shuffle_vector(*pair, pick) for pair in pairs for pick in picks]
        for number, line in enumerate(lines):
            builder.store(line, address(out, target, corner, width, _INT64(number)), align=4)

    return types.void(array, types.intp, types.intp, types.intp, out, types.intp), lower


@_primitive
def prefetch(_: Any, array: Any, start: Any) -> Any:
    """Ask for an element to be brought into cache. Any index is safe."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(2), _INT32(1)])

    return types.void(array, start), lower


@_primitive
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    return _first_vector((a, b, c))(a, b, c), _named("fmuladd")


@_primitive
def root(_: Any, vector: Any) -> Any:
    return vector(vector), _named("sqrt")


def _pick(comparison: str) -> Emit:
    return _lanewise(
        lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)
    )


@_primitive
def maximum(_: Any, a: Any, b: Any) -> Any:
    return _first_vector((a, b))(a, b), _pick(">")


@_primitive
def minimum(_: Any, a: Any, b: Any) -> Any:
    return _first_vector((a, b))(a, b), _pick("<")


def _across(name: str) -> Emit:
    def emit(builder: Any, vector: Any) -> Any:
        start = [vector.type.element(0)] if name == "fadd" else []
        return _call(builder, f"vector.reduce.{name}", vector.type.element, *start, vector)

    return _lanewise(emit)


@_primitive
def total(_: Any, vector: Any) -> Any:
    return vector.dtype(vector), _across("fadd")


@_primitive
def least(_: Any, vector: Any) -> Any:
    return vector.dtype(vector), _across("fmin")


@_primitive
def greatest(_: Any, vector: Any) -> Any:
    return vector.dtype(vector), _across("fmax")


@_primitive
def add_products(_: Any, sums: Any, a: Any, b: Any) -> Any:
    """Add a * b to the narrower vector `sums`, wrapping around its lanes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result, *factors = values
        for start in range(0, a.lanes, sums.lanes):
            pick = ir.VectorType(_INT32, sums.lanes)(list(range(start, start + sums.lanes)))
            parts = (builder.shuffle_vector(factor, factor, pick) for factor in factors)
            result = _call(builder, "fmuladd", result.type, *parts, result)
        return result

    return sums(sums, a, b), lower


@_primitive
def at_most(_: Any, vector: Any, limit: Any) -> Any:
    """A mask whose bit i says that lane i is at most `limit`."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(a.type.count))
        return builder.zext(bits, _INT64)

    return types.int64(vector, limit), _lanewise(emit)


@_primitive
def where(_: Any, mask: Any, vector: Any, other: Any) -> Any:
    """The lanes of `vector` whose bit is set, and `other` in the rest."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.trunc(values[0], ir.IntType(vector.lanes))
        chosen = builder.bitcast(bits, ir.VectorType(ir.IntType(1), vector.lanes))
        rest = _spread(context, builder, values[2], other, vector)
        return builder.select(chosen, values[1], rest)

    return vector(types.int64, vector, other), lower


@_primitive
def lowest_bit(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(
        values[0], cgutils.false_bit
    )


@_primitive
def count_bits(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@helper
def first_lanes(count: int) -> int:
    """The mask of the first `count` lanes."""
    return -1 if count >= 64 else (1 << count) - 1


@_primitive
def _raise_exponent(_: Any, vector: Any, amounts: Any) -> Any:
    """Add the lowest bits of each of `amounts` to a float64's exponent."""

    def emit(builder: Any, value: Any, amount: Any) -> Any:
        integers = ir.VectorType(_INT64, vector.lanes)
        shifted = builder.shl(builder.bitcast(amount, integers), integers([52] * vector.lanes))
        return builder.bitcast(builder.add(builder.bitcast(value, integers), shifted), value.type)

    return vector(vector, amounts), _lanewise(emit)


_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, held in the sum's lowest bits
_T0, _T1, _T2, _T3, _T4, _T5, _T6, _T7 = np.linalg.solve(
    np.vander(_NODES := np.cos((np.arange(8) + 0.5) * np.pi / 8) / 2, increasing=True), 2**_NODES
).tolist()  # the polynomial that equals 2**x at Chebyshev's nodes between -1/2 and 1/2


@helper
def power_of_two(exponent: Any) -> Any:
    """2**exponent in float64 lanes, within 6e-11 of itself. It stops falling at 2**-500."""
    exponent = maximum(exponent, -500.0)
    rounded = exponent + _ROUNDER
    part = exponent - (rounded - _ROUNDER)
    series = multiply_add(multiply_add(multiply_add(part, _T7, _T6), part, _T5), part, _T4)
    series = multiply_add(multiply_add(multiply_add(series, part, _T3), part, _T2), part, _T1)
    return _raise_exponent(multiply_add(series, part, _T0), rounded)


_ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))


@_primitive
def _split_exponent(_: Any, vector: Any) -> Any:
    """(m, e) with each lane m * 2**e, where e is whole and m is within root 2 of 1."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, integers = values[0].type, ir.VectorType(_INT64, vector.lanes)
        rounder = kind([_ROUNDER] * vector.lanes)
        start, places = (integers([own] * vector.lanes) for own in (_ROOT_HALF_BITS, 52))
        bits = builder.bitcast(values[0], integers)
        power = builder.ashr(builder.sub(bits, start), places)
        rest = builder.bitcast(builder.sub(bits, builder.shl(power, places)), kind)
        whole = builder.bitcast(builder.add(builder.bitcast(rounder, integers), power), kind)
        parts = [rest, builder.fsub(whole, rounder)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(vector, 2)(vector), lower


_L0, _L1, _L2, _L3 = np.linalg.solve(
    np.vander(_SQUARES := (np.cos((np.arange(4) + 0.5) * np.pi / 8) * 0.1716) ** 2, None, True),
    2 * np.arctanh(_SQUARES**0.5) / _SQUARES**0.5 / math.log(2),
).tolist()  # log2 m = 2 artanh(s) / ln 2, for s = (m - 1) / (m + 1)


@helper
def log_two(vector: Any) -> Any:
    """Of positive float64 lanes, within 1e-9."""
    rest, power = _split_exponent(vector)
    ratio = (rest - 1.0) / (rest + 1.0)
    square = ratio * ratio
    series = multiply_add(multiply_add(multiply_add(square, _L3, _L2), square, _L1), square, _L0)
    return multiply_add(series, ratio, power)


def aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> NDArray[Any]:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.__array_interface__["data"][0] % 64
    return np.ndarray(shape, dtype, raw.data, start)
