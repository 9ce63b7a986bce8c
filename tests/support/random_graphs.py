"""Seeded random models, rich in what the core rewrites and in near misses of it.

All tensors that the pieces pass to each other have the shape [2, 4, 4, 4] in a run, so any piece can follow any other.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SHAPE = (2, 4, 4, 4)


def random_model(seed, pieces=10, control_flow=True):
    """A model and its feeds."""
    builder = _Builder(np.random.default_rng(seed), 2 if control_flow else 0)
    for _ in range(pieces):
        builder.add_piece()
    written = [name for node in builder.nodes for name in node.output]
    outputs = {*builder.pool[-2:], *(name for name in written if builder.chance(0.03))}
    shapes = {"x": ["batch", 4, 4, 4], "y": ["batch", 4, "length", 4], "z": SHAPE}
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    graph = helper.make_graph(
        builder.nodes, "random", inputs, [onnx.ValueInfoProto(name=name) for name in sorted(outputs)], builder.constants
    )
    feeds = {name: builder.random.standard_normal(SHAPE, np.float32) for name in shapes}
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), feeds


class _Builder:
    def __init__(self, random, nesting):
        self.random, self.nodes, self.constants, self.pool = random, [], [], ["x", "y", "z"]
        self.count, self.nesting = 0, nesting

    def chance(self, probability):
        return self.random.random() < probability

    def one_of(self, *choices):
        return choices[self.random.integers(len(choices))]

    def tensor(self):
        return self.one_of(*self.pool[-4:]) if self.chance(0.7) else self.one_of(*self.pool)

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def constant(self, value, dtype=np.float32):
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), self.name("c")))
        return self.constants[-1].name

    def ints(self, value):
        return self.constant(value, np.int64)

    def weights(self, *shape):
        return self.constant(self.random.uniform(-0.5, 0.5, shape))

    def about(self, number):
        """The number, or now and then one that spoils the pattern."""
        return self.constant(number + 1 if self.chance(0.05) else number)

    def op(self, op_type, *inputs, **attributes):
        if op_type in ("Add", "Mul") and self.chance(0.5):
            inputs = inputs[::-1]
        name = self.name(op_type.lower())
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def add_piece(self):
        pieces = [getattr(self, name) for name in dir(self) if name.startswith("piece_")]
        self.pool.append(self.one_of(*pieces)(self.tensor()))

    def subgraph(self, inputs=(), first_outputs=()):
        outer, self.nodes, self.pool = (self.nodes, self.pool), [], [*self.pool, *(item.name for item in inputs[2:])]
        self.nesting -= 1
        for _ in range(2):
            self.add_piece()
        outputs = [self.op("Identity", name) for name in first_outputs] + [self.op("Tanh", self.pool[-1])]
        graph = helper.make_graph(self.nodes, "body", inputs, [onnx.ValueInfoProto(name=name) for name in outputs])
        self.nodes, self.pool = outer
        self.nesting += 1
        return graph

    def piece_unary(self, x):
        return self.op(self.one_of("Relu", "Tanh", "Neg", "Sigmoid", "Softmax", "HardSwish"), x)

    def piece_binary(self, x):
        return self.op(self.one_of("Add", "Sub", "Max"), x, self.one_of(self.tensor(), self.weights(4, 1, 1)))

    def piece_twins(self, x):
        return self.op("Add", *(self.op("LeakyRelu", x, alpha=self.one_of(0.1, 0.2)) for _ in range(2)))

    def piece_transposes(self, x):
        for _ in range(self.one_of(1, 2, 3)):
            x = self.op("Transpose", x, perm=[0, *self.random.permutation([1, 2, 3])])
        return x

    def piece_maybe_no_op(self, x):
        axis, step = self.ints([self.one_of(1, 2)]), self.one_of(1, -1)
        start, end = (0, 2**63 - 1) if step > 0 else (-1, -(2**63))
        shift = self.one_of(0, 1)
        return self.one_of(
            lambda: self.op(self.one_of("Identity", "Dropout", "Sum"), x),
            lambda: self.op("Cast", self.op("Cast", x, to=self.one_of(1, 11)), to=1),
            lambda: self.op("Slice", x, self.ints([start]), self.ints([end]), axis, self.ints([step])),
            lambda: self.op("Pad", x, self.ints([0, 0, 0, shift, 0, 0, 0, -shift])),
            lambda: self.op("Expand", x, self.op("Shape", self.tensor())),
            lambda: self.op("Concat", x, axis=1),
            lambda: self.op(self.one_of("Mul", "Div"), x, self.constant(self.one_of(1, 1, -1, [1, 2, 1, 1]))),
        )()

    def piece_reshape(self, x):
        shape = self.op("Shape", self.one_of(x, self.tensor()))
        sizes = [self.op("Gather", shape, self.ints([axis])) for axis in (0, self.one_of(1, 2))]
        flat = self.op("Reshape", x, self.op("Concat", *sizes, self.ints([self.one_of(16, -1)]), axis=0))
        return self.op("Reshape", self.op("Softmax", flat), shape)

    def piece_size_as_data(self, x):
        size = self.op("Gather", self.op("Shape", self.tensor()), self.ints(self.one_of(0, 2)))
        return self.op("Div", x, self.op("Cast", size, to=1))

    def piece_only_measured(self, x):
        measured = self.one_of(
            lambda: self.op("Concat", x, self.tensor(), axis=self.one_of(0, 2)),
            lambda: self.op("Flatten", x, axis=3),
            lambda: self.op("NonZero", self.condition()),
        )()
        return self.op("Div", x, self.op("Cast", self.op("ReduceMax", self.op("Shape", measured)), to=1))

    def piece_data_as_size(self, x):
        two = self.op("Max", self.op("Tanh", self.op("ReduceMax", self.tensor(), keepdims=0)), self.constant([2]))
        cut, axis = self.op("Cast", two, to=7), self.ints([3])
        halves = [self.op("Slice", x, *bounds, axis) for bounds in ((cut, self.ints([4])), (self.ints([0]), cut))]
        return self.op("Concat", *halves, axis=3)

    def piece_convolution(self, x):
        op_type, group, pads = self.one_of("Conv", "ConvTranspose"), self.one_of(1, 2), [1] * 4
        if op_type == "Conv" and self.chance(0.5):
            mode, filling = self.one_of("constant", "constant", "edge"), self.constant(self.one_of(0, 0, 1))
            x, pads = self.op("Pad", x, self.ints([0, 0, 1, 0, 0, 0, 0, 2]), filling, mode=mode), [0, 0, 1, 0]
        bias = [self.weights(4)] * self.chance(0.5)
        x = self.op(op_type, x, self.weights(4, 4 // group, 3, 3), *bias, pads=pads, group=group)
        for _ in range(self.one_of(1, 2, 3)):
            positive = self.random.uniform(1, 2, self.one_of((), (4,), (4, 1, 1), (1, 4, 1, 1)))
            if self.chance(0.4):
                x = self.op("BatchNormalization", x, *map(self.weights, (4, 4, 4)), self.constant([1, 2, 3, 4]))
            elif self.chance(0.2):
                x = self.op("Sub", self.constant(positive), x)
            else:
                x = self.op(self.one_of("Add", "Sub", "Mul", "Div"), x, self.constant(positive))
        return self.op("Tanh", x)

    def piece_normalization(self, x):
        axes = self.one_of([-1], [3], [2, 3], [1])
        if self.chance(0.7):
            x = self.op("Sub", x, self.op("ReduceMean", x, axes=axes if self.chance(0.9) else [2]))
        square = self.op("Mul", x, x) if self.chance(0.5) else self.op("Pow", x, self.constant(self.one_of(2, 2, 4)))
        root = self.op("Sqrt", self.op("Add", self.op("ReduceMean", square, axes=axes), self.about(0.1)))
        x = self.op("Div", x, root) if self.chance(0.5) else self.op("Mul", x, self.op("Div", self.about(1), root))
        for op_type in ("Mul", "Add")[: self.one_of(0, 1, 2, 2)]:
            x = self.op(op_type, x, self.weights(*self.one_of((4,), (4,), (4, 4), (1, 1, 4), (4, 1), (4, 1, 1))))
        return x

    def piece_gelu(self, x):
        if self.chance(0.5):
            gate = self.op("Erf", self.op("Div", x, self.about(2**0.5)))
        else:
            cubic = self.op("Add", x, self.op("Mul", self.op("Pow", x, self.constant(3)), self.about(0.044715)))
            gate = self.op("Tanh", self.op("Mul", cubic, self.about(0.7978845608)))
        first, second, third = self.random.permutation([x, self.about(0.5), self.op("Add", gate, self.about(1))])
        return self.op("Mul", self.op("Mul", first, second), third)

    def piece_flat_product(self, x):
        bias = self.one_of([], [self.weights(4)], [self.weights(32, 1)])
        rows, alpha = self.op("Reshape", x, self.ints([-1, 4])), self.one_of(1.0, 1.0, 2.0)
        product = self.op("Gemm", rows, self.weights(4, 4), *bias, alpha=alpha, transB=self.one_of(0, 1))
        return self.op("Reshape", product, self.op("Shape", self.one_of(x, self.tensor())))

    def piece_attention(self, x):
        q, k, v = (self.op("MatMul", self.one_of(x, x, x, self.tensor()), self.weights(4, 4)) for _ in range(3))
        if self.chance(0.3):
            k, v = self.cached(k), self.cached(v)
        if self.chance(0.4):
            k, v = self.repeated(k), self.repeated(v)
        k = self.op("Transpose", k, perm=[0, 1, 3, 2]) if self.chance(0.7) else k
        q, k = (self.scaled(item) if self.chance(0.3) else item for item in (q, k))
        scores = self.op("MatMul", q, k)
        for _ in range(self.one_of(0, 1, 2, 3)):
            scores = self.one_of(self.scaled, self.biased, self.filled)(scores)
        return self.op("MatMul", self.softmax(scores, self.one_of(-1, 3, 3, 2)), v)

    def piece_merged_attention(self, x):
        rows = self.op("Mul", self.op("Shape", x, end=1), self.ints([4]))
        merged = self.op("Concat", rows, self.ints([-1, 4]), axis=0)
        q, k, v = (self.op("Reshape", self.op("MatMul", x, self.weights(4, 4)), merged) for _ in range(3))
        scores = self.op("MatMul", q, self.op("Transpose", k, perm=[0, 2, 1]))
        if self.chance(0.6):
            apart = self.op("Reshape", scores, self.op("Shape", self.one_of(x, x, self.tensor())))
            scores = self.op("Reshape", self.one_of(self.biased, self.filled)(apart), self.op("Shape", scores))
        elif self.chance(0.5):
            scores = self.op("Add", scores, self.weights(self.one_of(1, 8), 4, 4))
        return self.op(
            "Reshape", self.op("MatMul", self.softmax(scores, self.one_of(-1, 2, 1)), v), self.op("Shape", x)
        )

    def piece_sliced_masks(self, x):
        flags, whole = self.op("Greater", "x", self.constant(0)), self.op("Shape", "y", start=2, end=3)
        for start, end in (0, self.ints([1])), self.one_of((0, whole), (0, whole), (1, self.ints([2]))):
            cut = self.op("Slice", flags, self.ints([start]), end, self.ints([self.one_of(3, 3, -1, 2)]))
            x = self.op("Add", x, self.op("Where", cut, self.about(0), self.one_of(*[self.about(-1)] * 3, "z")))
        return x

    def cached(self, x):
        """An input with nothing appended, or the halves of two tensors."""
        if self.chance(0.7):
            return self.op("Concat", "y", self.part(x, 2, 0), axis=2)
        return self.op("Concat", self.part(self.tensor(), 2, 2), self.part(x, 2, 2), axis=2)

    def repeated(self, x):
        spread = self.op("Unsqueeze", self.part(x, 1, 2), self.ints([self.one_of(2, 2, 2, 1)]))
        front, back = self.op("Shape", x, end=1), self.op("Shape", x, start=2)
        spread = self.op("Expand", spread, self.op("Concat", front, self.ints([2, 2]), back, axis=0))
        return self.op("Reshape", spread, self.op("Concat", front, self.ints([4]), back, axis=0))

    def part(self, x, axis, length):
        return self.op("Slice", x, self.ints([0]), self.ints([length]), self.ints([axis]))

    def scaled(self, x):
        depth = self.op("Sqrt", self.op("Cast", self.op("Shape", "y", start=2, end=3), to=1))
        return self.op(self.one_of("Mul", "Div"), x, self.one_of(depth, self.constant(self.one_of(2, 0.7, -2))))

    def condition(self):
        """It may hide a whole row. It reads an input, so that no rounding can change it."""
        flags = self.op("Greater", self.one_of("x", "z"), self.constant(-0.3))
        for axis in self.one_of([], [1], [1, 2]):
            flags = self.part(flags, axis, 1)
        return flags

    def biased(self, scores):
        if self.chance(0.3):
            cut = self.op("Slice", self.condition(), self.ints([0]), self.op("Shape", scores, start=3), self.ints([3]))
            return self.op("Add", scores, self.op("Where", cut, self.constant(0), self.constant(-1e32)))
        term = self.one_of(self.weights(4, 4), self.weights(4, 1), self.tensor())
        return self.op(self.one_of("Add", "Add", "Sub"), scores, term)

    def filled(self, scores):
        flags = self.condition()
        flags = self.op("Expand", flags, self.op("Shape", scores)) if self.chance(0.3) else flags
        choices = [scores, self.constant(self.one_of(-1e32, -1e32, -3))]
        return self.op("Where", flags, *choices[:: self.one_of(1, -1)])

    def softmax(self, scores, axis):
        weights = self.op("Softmax", scores, axis=axis)
        return self.op("Where", self.op("IsNaN", weights), self.about(0), weights) if self.chance(0.4) else weights

    def piece_quantized(self, x):
        """It starts from an input, and its scales are powers of two, so that no rounding can change a step."""
        dtype = self.one_of(np.uint8, np.int8)
        pairs = [(self.constant(scale), self.constant(zero, dtype)) for scale, zero in ((2**-5, 90), (2**-4, 70))]

        def requantized(real):
            pair = self.one_of(*pairs)
            return self.op("DequantizeLinear", self.op("QuantizeLinear", real, *pair), *pair)

        def weights(*shape):
            each, axis = self.one_of((), (4,)), self.one_of(0, 1)
            steps = self.constant(self.random.integers(-128, 128, shape), np.int8)
            scales, zeros = 2.0 ** self.random.integers(-9, -7, each), self.random.integers(-3, 3, each)
            return self.op("DequantizeLinear", steps, self.constant(scales), self.constant(zeros, np.int8), axis=axis)

        y = requantized(self.one_of("x", "z"))
        for _ in range(2):
            y = self.one_of(
                lambda y: self.op("Conv", y, weights(4, 4, 3, 3), self.constant([1, 0, -1, 2]), pads=[1] * 4),
                lambda y: self.op("MatMul", y, self.one_of(weights(4, 4), self.op("Transpose", weights(4, 4)))),
                lambda y: self.op("MaxPool", y, kernel_shape=[3, 3], pads=[1] * 4),
                lambda y: self.op("Transpose", y, perm=[0, 3, 1, 2]),
                lambda y: self.op("Concat", self.part(y, 1, 1), self.part(requantized("z"), 1, 3), axis=1),
            )(y)
            y = requantized(self.op("Relu", y) if self.chance(0.3) else y)
        return self.op("Add", x, y)

    def piece_if(self, x):
        if not self.nesting:
            return self.piece_unary(x)
        condition = self.constant(self.chance(0.5), bool)
        if self.chance(0.5):
            corner = self.op("Gather", self.op("Reshape", "x", self.ints([-1])), self.ints(self.one_of(0, 1)))
            condition = self.op("Greater", corner, self.constant(0))
        return self.op("If", condition, then_branch=self.subgraph(), else_branch=self.subgraph())

    def piece_loop(self, x):
        if not self.nesting:
            return self.piece_binary(x)
        kinds = (TensorProto.INT64, ()), (TensorProto.BOOL, ()), (TensorProto.FLOAT, None)
        inputs = [helper.make_tensor_value_info(self.name("formal"), *kind) for kind in kinds]
        body = self.subgraph(inputs, [inputs[1].name])
        return self.op("Loop", self.ints(self.one_of(0, 1, 2)), self.constant(True, bool), x, body=body)
