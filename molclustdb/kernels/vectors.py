"""A 512-bit vector type for numba, and its intrinsics. LLVM lowers them to AVX-512, AVX2, SSE2 or NEON.

A vector is eight 64-bit words, or 512 one-bit lanes. It supports `&`, `|` and `^`. The first parameter of each
intrinsic is numba's typing context, which callers omit.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANE_COUNT = 512
VECTOR_WORDS = LANE_COUNT // 64
Vector = Any

_INT64 = ir.IntType(64)
_INT32 = ir.IntType(32)
_LLVM_VECTOR = ir.VectorType(_INT64, VECTOR_WORDS)
_ZERO_VECTOR = ir.Constant(_LLVM_VECTOR, None)
_MAJORITY_TRUTH_TABLE = 0b11101000
_PARITY_TRUTH_TABLE = 0b10010110


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("molclustdb_vector")


_vector_type = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


def _define_operator(python_operator: Callable[..., Any], instruction: str) -> None:
    """Implement `python_operator` on two vectors with the IR builder method named `instruction`."""

    def infer_type(left: Any, right: Any) -> Any:
        return _vector_type if left == right == _vector_type else None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments)

    type_callable(python_operator)(lambda context: infer_type)
    lower_builtin(python_operator, _vector_type, _vector_type)(emit)


_define_operator(operator.and_, "and_")
_define_operator(operator.or_, "or_")
_define_operator(operator.xor, "xor")


def _emit_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit a vector pointer into the array `arguments[0]`, at the flat word offset `arguments[1]`."""
    words = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(words, [arguments[1]]), _LLVM_VECTOR.as_pointer())


def _emit_call(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    """Emit a call to the LLVM intrinsic `name`, and declare it on first use."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, function_type, name), arguments)


def _has_cpu_feature(context: Any, feature: str) -> bool:
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


def _emit_broadcast(builder: Any, word: Any) -> Any:
    vector = builder.insert_element(_ZERO_VECTOR, word, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT32, VECTOR_WORDS), None))


def _emit_nonzero_word_mask(builder: Any, vector: Any) -> Any:
    """Emit an integer whose bit i is set if word i of `vector` is not zero."""
    is_nonzero = builder.icmp_unsigned("!=", vector, _ZERO_VECTOR)
    return builder.zext(builder.bitcast(is_nonzero, ir.IntType(VECTOR_WORDS)), _INT64)


@intrinsic
def load_vector(_: Any, words: Any, offset: Any) -> Any:
    """Return eight words of the C-contiguous uint64 array `words`, starting at the flat index `offset`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, arguments), align=8)

    return _vector_type(words, types.int64), emit


@intrinsic
def store_vector(_: Any, words: Any, offset: Any, vector: Any) -> Any:
    """Write `vector` into the C-contiguous uint64 array `words`, starting at the flat index `offset`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _emit_address(context, builder, signature, arguments), align=8)

    return types.void(words, types.int64, _vector_type), emit


@intrinsic
def prefetch_vector(_: Any, words: Any, offset: Any) -> Any:
    """Prefetch into the L2 cache what `load_vector(words, offset)` would read."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_emit_address(context, builder, signature, arguments), ir.IntType(8).as_pointer())
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        builder.call(function, [address, _INT32(0), _INT32(2), _INT32(1)])  # read access, locality 2, data cache

    return types.void(words, types.int64), emit


@intrinsic
def broadcast_word(_: Any, word: Any) -> Any:
    """Return a vector of eight copies of the int64 `word`: 0 clears all lanes, and -1 sets them."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_broadcast(builder, arguments[0])

    return _vector_type(types.int64), emit


@intrinsic
def add_lanes(_: Any, accumulator: Any, left: Any, right: Any) -> Any:
    """Add three vectors lane by lane, as a full adder, and return the vectors (carry, sum).

    `accumulator` is used last, so it should be the operand with the longest dependency chain.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if _has_cpu_feature(context, "avx512f"):  # one ternary-logic instruction per result, where LLVM emits two
            name = "llvm.x86.avx512.pternlog.q.512"
            carry = _emit_call(builder, name, _LLVM_VECTOR, *arguments, _INT32(_MAJORITY_TRUTH_TABLE))
            total = _emit_call(builder, name, _LLVM_VECTOR, *arguments, _INT32(_PARITY_TRUTH_TABLE))
        else:
            accumulator, left, right = arguments
            parity = builder.xor(left, right)
            carry = builder.or_(builder.and_(left, right), builder.and_(parity, accumulator))
            total = builder.xor(parity, accumulator)
        return context.make_tuple(builder, signature.return_type, [carry, total])

    return types.UniTuple(_vector_type, 2)(_vector_type, _vector_type, _vector_type), emit


@intrinsic
def has_set_lane(_: Any, vector: Any) -> Any:
    """Return whether any lane of `vector` is set."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.icmp_unsigned("!=", _emit_nonzero_word_mask(builder, arguments[0]), _INT64(0))

    return types.boolean(_vector_type), emit


@intrinsic
def pop_lowest_lane(_: Any, vector: Any) -> Any:
    """Return the index of the lowest set lane, and `vector` with that lane cleared. `vector` must not be zero."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_zero_undefined = ir.IntType(1)(1)
        word_index = builder.cttz(_emit_nonzero_word_mask(builder, arguments[0]), is_zero_undefined)
        bit_index = builder.cttz(builder.extract_element(arguments[0], word_index), is_zero_undefined)
        word_indices = ir.Constant(_LLVM_VECTOR, list(range(VECTOR_WORDS)))
        is_word = builder.icmp_unsigned("==", _emit_broadcast(builder, word_index), word_indices)
        lane_mask = builder.select(is_word, _emit_broadcast(builder, builder.shl(_INT64(1), bit_index)), _ZERO_VECTOR)
        lane = builder.add(builder.mul(word_index, _INT64(64)), bit_index)
        return context.make_tuple(builder, signature.return_type, [lane, builder.xor(arguments[0], lane_mask)])

    return types.Tuple([types.int64, _vector_type])(_vector_type), emit


@intrinsic
def add_popcounts(_: Any, totals: Any, vector: Any) -> Any:
    """Return `totals` with the popcount of each word of `vector` added to the corresponding word."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.add(arguments[0], _emit_call(builder, "llvm.ctpop.v8i64", _LLVM_VECTOR, arguments[1]))

    return _vector_type(_vector_type, _vector_type), emit


@intrinsic
def sum_words(_: Any, vector: Any) -> Any:
    """Return the sum of the eight words of `vector`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_call(builder, "llvm.vector.reduce.add.v8i64", _INT64, arguments[0])

    return types.int64(_vector_type), emit


@intrinsic
def count_set_bits(_: Any, word: Any) -> Any:
    """Return the popcount of the uint64 `word`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), emit


@intrinsic
def count_trailing_zeros(_: Any, word: Any) -> Any:
    """Return the index of the lowest set bit of the uint64 `word`, or 64 if it is zero."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), emit


@intrinsic
def get_bit_length(_: Any, number: Any) -> Any:
    """Return `int.bit_length` of the non-negative int64 `number`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sub(_INT64(64), builder.ctlz(arguments[0], ir.IntType(1)(0)))

    return types.int64(types.int64), emit
