"""Writing an ONNX graph as if computing with arrays.

`graph.MatMul(a, b)` adds a node, and returns its output as a `Tensor`. Arrays and numbers among
the arguments become constants: a Python float is a double, and an int is an int64.
"""

from collections.abc import Callable, Sequence
from functools import partial
from hashlib import sha256
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from widemargin import __version__
from widemargin.export.refusal import ExportError

_OPSETS = {"": 20, "ai.onnx.ml": 4, "com.microsoft": 1}  # 20 is the first that can join strings
_DOMAINS = {
    "LabelEncoder": "ai.onnx.ml",
    "Tokenizer": "com.microsoft",
}
_IR_VERSION = 9  # the oldest that has those
_MOST_BYTES = 2_000_000_000  # of constants; a protocol buffer holds a little more
_END = np.iinfo(np.int64).max
_PIECE_ENTRIES = 1 << 17  # in the largest tensor of a piece of the rows, which stays in the cache
_FEW_ROWS, _MOST_ENTRIES = 64, 1 << 21  # a product needs so many rows to be quick, if they fit


def _operator(name: str, reflected: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    def apply(self: "Tensor", other: Any) -> "Tensor":
        return self.graph.node(name, *((other, self) if reflected else (self, other)))

    return apply


class Tensor:
    """A value in a graph, with NumPy's operators. `&`, `|` and `~` are for booleans."""

    __array_ufunc__ = None  # so that an array on the left of an operator defers

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph, self.name = graph, name

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", True)
    __floordiv__ = _operator("Div")  # of integers that are not negative
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")

    def __neg__(self) -> "Tensor":
        return self.graph.Neg(self)

    def __abs__(self) -> "Tensor":
        return self.graph.Abs(self)

    def __invert__(self) -> "Tensor":
        return self.graph.Not(self)

    def __getitem__(self, key: Any) -> "Tensor":
        """For each axis a slice, None, or indices. Only the last may have indices."""
        g, result = self.graph, self
        for axis, part in enumerate(key if isinstance(key, tuple) else (key,)):
            if part is None:
                result = g.Unsqueeze(result, [axis])
            elif not isinstance(part, slice):
                result = g.Gather(result, part, axis=axis)
            elif part != slice(None):
                ends = part.start or 0, _END if part.stop is None else part.stop
                result = g.Slice(result, *map(g.vector, ends), [axis], [part.step or 1])
        return result

    def length(self, axis: int = 0) -> "Tensor":
        return self.graph.Shape(self)[axis]

    def reshape(self, *lengths: Any) -> "Tensor":
        return self.graph.Reshape(self, self.graph.vector(*lengths), allowzero=1)

    def astype(self, dtype: Any) -> "Tensor":
        return self.graph.Cast(self, to=_element_type(dtype))

    def transpose(self, *axes: int) -> "Tensor":
        return self.graph.Transpose(self, perm=axes)

    def sum(self, axis: int, keepdims: bool = False) -> "Tensor":
        return self.graph.ReduceSum(self, [axis], keepdims=keepdims)

    def argmax(self, axis: int) -> "Tensor":
        return self.graph.ArgMax(self, axis=axis, keepdims=False)


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _untyped(values: Sequence[Tensor]) -> list[Any]:
    return [helper.make_empty_tensor_value_info(value.name) for value in values]


def _proto(values: Any) -> Any:
    array = np.asarray(values)
    return numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array)


class Graph:
    """Nodes go to the body of the innermost `loop` or `branch` that is being written."""

    def __init__(self) -> None:
        self._bodies: list[list[Any]] = [[]]
        self._inputs: list[Any] = []
        self._constants: dict[Any, Any] = {}
        self._numbers, self._bytes = count(), 0

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return partial(self.node, operator)

    def _fresh(self) -> Tensor:
        return Tensor(self, f"::{next(self._numbers)}")

    def input(self, name: str, dtype: Any, *widths: int, note: str = "") -> Tensor:
        shape = ["rows", *widths]
        self._inputs.append(helper.make_tensor_value_info(name, _element_type(dtype), shape, note))
        return Tensor(self, name)

    def tensor(self, value: Any) -> Tensor:
        """The value, as a constant if it is not a tensor yet. Equal constants are stored once."""
        if isinstance(value, Tensor):
            return value
        if np.asarray(value).nbytes + self._bytes > _MOST_BYTES:
            raise ExportError("The model is too large for an ONNX file, which holds 2 GB.")
        proto = _proto(value)
        if (key := sha256(proto.SerializeToString()).digest()) not in self._constants:
            proto.name, self._constants[key] = self._fresh().name, proto
            self._bytes += proto.ByteSize()
        return Tensor(self, self._constants[key].name)

    def node(self, operator: str, *inputs: Any, outputs: int | None = None, **options: Any) -> Any:
        """One tensor, or a list of as many as `outputs`. `options` are the node's attributes."""
        results = [self._fresh() for _ in range(outputs or 1)]
        names = ["" if value is None else self.tensor(value).name for value in inputs]
        options = {
            key: _proto(value) if isinstance(value, np.ndarray) else value
            for key, value in options.items()
        }
        options["domain"] = _DOMAINS.get(operator)
        self._bodies[-1].append(
            helper.make_node(operator, names, [each.name for each in results], **options)
        )
        return results if outputs else results[0]

    def vector(self, *numbers: Any) -> Tensor:
        """Integers, each known now or only when the graph runs, as one tensor."""
        if not any(isinstance(number, Tensor) for number in numbers):
            return self.tensor(np.array(numbers, np.int64))
        return self.Concat(*(self.Reshape(number, [1]) for number in numbers), axis=0)

    def full(self, value: Any, *lengths: Any) -> Tensor:
        return self.Expand(value, self.vector(*lengths))

    def empty_list(self, dtype: Any) -> Tensor:
        return self.SequenceEmpty(dtype=_element_type(dtype))

    def _body(self, write: Callable[[], Sequence[Any]], inputs: list[Any]) -> Any:
        self._bodies.append([])
        outputs = [self.Identity(value) for value in write()]
        return helper.make_graph(self._bodies.pop(), self._fresh().name, inputs, _untyped(outputs))

    def loop(self, times: Any, step: Callable[..., Sequence[Any]], *state: Any) -> list[Tensor]:
        """`step(turn, *state)` gives the next state, and then any values to stack over the turns.

        The result is the last state, and then the stacks.
        """
        turn, going, *inner = (self._fresh() for _ in range(len(state) + 2))
        inputs = [
            helper.make_tensor_value_info(turn.name, onnx.TensorProto.INT64, []),
            helper.make_tensor_value_info(going.name, onnx.TensorProto.BOOL, []),
            *_untyped(inner),
        ]
        body = self._body(lambda: [going, *step(turn, *inner)], inputs)
        return self.Loop(times, True, *state, body=body, outputs=len(body.output) - 1)

    def branch(self, condition: Tensor, then: Callable[[], Tensor], otherwise: Tensor) -> Tensor:
        bodies = self._body(lambda: [then()], []), self._body(lambda: [otherwise], [])
        return self.If(condition, then_branch=bodies[0], else_branch=bodies[1])

    def in_pieces(
        self,
        rows: Tensor,
        entries: float,
        compute: Callable[[Tensor], Sequence[Tensor]],
        room: int = _PIECE_ENTRIES,
        few: int = _FEW_ROWS,
    ) -> list[Tensor]:
        """`compute(row numbers)` for one piece of the rows after another, to bound the memory.

        A row takes so many `entries`. A piece fills the `room`, or has a `few` rows if those fit
        in `_MOST_ENTRIES`. All are of one size, so the last repeats some rows. The results must
        not be strings, which older runtimes cannot stack.
        """
        most = int(max(1, room / entries, min(few, _MOST_ENTRIES / entries)))
        pieces = (rows + (most - 1)) // most
        size = (rows + pieces - 1) // self.Max(pieces, 1)

        def piece(turn: Tensor) -> Sequence[Tensor]:
            return compute(self.Min(self.Range(0, size, 1) + turn * size, rows - 1))

        joined = []
        for stack in self.loop(pieces, piece):
            shape = self.Concat(self.vector(pieces * size), self.Shape(stack, start=2), axis=0)
            joined.append(self.Reshape(stack, shape, allowzero=1)[:rows])
        return joined

    def pick(self, arrays: Sequence[Any], which: Tensor | None) -> Tensor:
        """`arrays[which]`, as a slice of one constant. They must have one rank."""
        if which is None:
            return self.tensor(*arrays)
        starts = self.tensor(np.cumsum([0, *map(np.size, arrays)]))
        values = self.tensor(np.concatenate([np.ravel(array) for array in arrays]))
        shapes = self.tensor(np.array([np.shape(array) for array in arrays], np.int64))
        return self.Reshape(values[starts[which] : starts[which + 1]], shapes[which], allowzero=1)

    def checked(self, values: Tensor, is_valid: Tensor, fault: str) -> Tensor:
        """The doubles, if `is_valid` is all true. Otherwise the run fails and names the fault.

        ONNX has no assertion, but it checks indices, and its error quotes the node's name.
        """
        faults = self.ReduceSum((~is_valid).astype(np.int64), keepdims=False)
        return values + self.Gather([0.0], faults, name=f"{fault} ({next(self._numbers)})")

    def finite(self, matrix: Tensor, fault: str) -> Tensor:
        return self.checked(matrix, abs(matrix.sum(1)) < np.inf, fault)

    def model(
        self, outputs: dict[str, tuple[Tensor, Any, tuple[int, ...]]], notes: dict[str, str]
    ) -> Any:
        """The finished model. Each output has a name, a value, a dtype and the shape of a row."""
        described = []
        for name, (value, dtype, widths) in outputs.items():
            self._bodies[0].append(helper.make_node("Identity", [value.name], [name]))
            shape = ["rows", *widths]
            described.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))
        constants = list(self._constants.values())
        model = helper.make_model(
            helper.make_graph(self._bodies[0], "widemargin", self._inputs, described, constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="widemargin",
            producer_version=__version__,
        )
        helper.set_model_props(model, notes)
        return model
