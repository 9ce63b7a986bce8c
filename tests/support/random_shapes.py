"""Seeded models for testing inference: odd variants of valid nodes, and graphs that compute with their own shapes.

Neither knows what is valid. A model counts if it runs.
"""

import copy

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

import opdock
from opdock.errors import OpdockError

_LARGEST = 1 << 16


def computed(proto, feeds):
    """The results with no rewrite and no folding, or None if the model is at fault."""
    options = opdock.SessionOptions()
    options.graph_optimization_level = opdock.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return opdock.InferenceSession(proto, options, ["cpu-numpy"]).run(None, feeds)
    except OpdockError:
        return None


def declared(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def partly_known(proto, feeds, random):
    """A copy in which each tensor input is a constant, or declares all, some or none of its shape."""
    proto = copy.deepcopy(proto)
    for info in _tensor_inputs(proto):
        chance = random.random()
        if chance < (0.6 if np.ndim(feeds[info.name]) < 2 else 0.1):
            proto.graph.initializer.append(numpy_helper.from_array(np.asarray(feeds[info.name]), info.name))
            proto.graph.input.remove(info)
        elif chance > 0.95:
            info.type.tensor_type.ClearField("shape")
        elif chance < 0.8:
            for dim in info.type.tensor_type.shape.dim:
                if random.random() < 0.5:
                    dim.dim_param = "same"  # a name promises nothing
    return proto


def disturbed(proto, feeds, random):
    """A model and feeds with a size, a rank, an argument or an attribute changed."""
    proto, feeds = copy.deepcopy(proto), dict(feeds)
    inputs = _tensor_inputs(proto)
    attributes = [(node, item) for node in proto.graph.node for item in node.attribute]
    attributes = [(node, item) for node, item in attributes if item.name != "output_dtype"]
    for _ in range(random.integers(1, 3)):
        if attributes and random.random() < 0.35:
            _disturb_attribute(*attributes.pop(random.integers(len(attributes))), random)
        elif inputs:
            name = inputs[random.integers(len(inputs))].name
            feeds |= _disturbed_tensors(name, {info.name: np.asarray(feeds[info.name]) for info in inputs}, random)
    for info in inputs:
        info.CopyFrom(declared(info.name, np.asarray(feeds[info.name])))
    return proto, feeds


def _disturb_attribute(node, item, random):
    if random.random() < 0.3:
        node.attribute.remove(item)
    elif item.type == AttributeProto.INT:
        item.i = random.integers(-2, 4)
    elif item.ints and random.random() < 0.8:
        item.ints[random.integers(len(item.ints))] = random.integers(-1, 5)
    else:
        del item.ints[random.choice([0, -1]) :]


def _disturbed_tensors(name, tensors, random):
    x, chance = tensors[name], random.random()
    if x.dtype.kind in "if" and 0 < x.size <= 8 and x.ndim < 2 and chance < 0.6:
        x = x.copy()
        x.flat[random.integers(x.size)] = random.integers(-3, 8) * (0.7 if x.dtype.kind == "f" else 1)
        return {name: x}
    if not x.ndim or chance > 0.85:
        return {name: x[None] if not x.size or not x.ndim or random.random() < 0.5 else x[0, ...]}
    axis, size = random.integers(x.ndim), random.choice([0, 1, 1, 2, 5])
    if random.random() < 0.5:
        return {name: np.resize(x, (*x.shape[:axis], size, *x.shape[axis + 1 :]))}
    old = x.shape[axis]
    return {key: np.resize(y, [size if dim == old else dim for dim in y.shape]) for key, y in tensors.items()}


def random_shape_model(seed, attempts=40):
    """A graph whose every value is an output, its feeds, and its results."""
    builder = _Builder(np.random.default_rng(seed))
    pieces = [getattr(builder, name) for name in dir(builder) if name.startswith("piece_")]
    for _ in range(attempts):
        builder.attempt(builder.one_of(*pieces))
    names = [name for node in builder.nodes for name in node.output]
    return builder.model(builder.nodes, builder.feeds, names), builder.feeds, [builder.values[name] for name in names]


class _Builder:
    def __init__(self, random):
        self.random, self.nodes, self.constants, self.count = random, [], [], 0
        sizes = self.one_of([0, 0, 1, 2], [0, 1, 2, 3], [1, 1, 2], [1, 2, 3, 4])
        self.feeds = {
            name: random.standard_normal(random.choice(sizes, random.integers(1, 5)), np.float32) for name in "xyz"
        }
        self.values, self.pending = dict(self.feeds), []

    def model(self, nodes, feeds, names):
        inputs = [declared(name, value) for name, value in feeds.items()]
        read = {name for node in _walk(nodes) for name in node.input}
        constants = [tensor for tensor in self.constants if tensor.name in read]
        graph = helper.make_graph(nodes, "shapes", inputs, _untyped(names), constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)

    def attempt(self, piece):
        """Keep a piece's nodes if they run."""
        self.pending = []
        piece(self.tensor())
        feeds = {name: self.values[name] for node in _walk(self.pending) for name in node.input if name in self.values}
        names = [name for node in self.pending for name in node.output]
        proto = self.model(self.pending, feeds, names)
        for info in proto.graph.input:
            info.type.tensor_type.ClearField("shape")
        results = computed(proto, feeds)
        if results is not None and all(isinstance(each, list) or each.size < _LARGEST for each in results):
            self.nodes += self.pending
            self.values.update(zip(names, results))

    def one_of(self, *choices):
        return choices[self.random.integers(len(choices))]

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def constant(self, value, dtype=np.int64):
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), self.name()))
        return self.constants[-1].name

    def op(self, op_type, *inputs, outputs=1, **attributes):
        self.pending.append(helper.make_node(op_type, inputs, [self.name() for _ in range(outputs)], **attributes))
        return self.pending[-1].output[0]

    def tensor(self):
        names = [name for name, value in self.values.items() if getattr(value, "dtype", None) == np.float32]
        return self.one_of(*self.one_of(names, names[-3:]))

    def axis(self, x):
        rank = max(self.values[x].ndim, 1)
        return int(self.random.integers(-rank, rank))

    def size(self, x, *numbers):
        """A vector of one element: a size of `x` or of another tensor, or one of the numbers."""
        if numbers and self.one_of(True, False):
            return self.constant([self.one_of(*numbers)])
        x = self.one_of(x, x, self.tensor())
        size = self.op("Gather", self.op("Shape", x), self.constant([self.axis(x)]))
        return self.one_of(
            *[lambda: size] * 6,
            lambda: self.op(self.one_of("Add", "Sub", "Mul", "Div"), size, self.constant(self.one_of(1, 2))),
            lambda: self.op(self.one_of("Add", "Add", "Sub", "Mul", "Div"), self.size(x), size),
            lambda: self.op("Cast", self.op("Cast", size, to=self.one_of(6, 7, 9)), to=7),
            lambda: self.op("Where", self.op("Equal", size, self.size(x, -1, 0, 1)), self.constant([1]), size),
            lambda: self.op("Unsqueeze", self.op("Size", x), self.constant([0])),
        )()

    def shape(self, x):
        shape = self.op("Shape", self.one_of(x, x, self.tensor()), start=self.one_of(0, 0, 0, 1, -1))
        bounds = [self.constant([self.one_of(*each)]) for each in ((0, -1, 9), (1, -1, -9, 9), (0,), (1, -1))]
        return self.one_of(
            lambda: shape,
            lambda: self.op("Slice", shape, *bounds),
            lambda: self.op("Concat", *(self.size(x, 0, 1, -1, 2) for _ in range(self.one_of(1, 2, 3))), axis=0),
        )()

    def body(self, inputs, build):
        outer, self.pending = self.pending, []
        outputs = build(*(info.name for info in inputs))
        nodes, self.pending = self.pending, outer
        return helper.make_graph(nodes, "body", inputs, _untyped(outputs))

    def piece_reshape(self, x):
        self.op("Reshape", x, self.shape(x), allowzero=self.one_of(0, 0, 1))

    def piece_shuffled_reshape(self, x):
        sizes = self.op("Gather", self.op("Shape", x), self.constant(self.random.permutation(self.values[x].ndim)))
        if self.one_of(True, False):
            rest = self.op("Slice", sizes, self.constant([1]), self.constant([9]))
            sizes = self.op("Concat", *self.random.permutation([rest, self.constant([-1])]), axis=0)
        self.op("Reshape", x, sizes, allowzero=self.one_of(0, 0, 1))

    def piece_spread(self, x):
        op_type = self.one_of("Expand", "Tile", "ConstantOfShape")
        self.op(op_type, *[x] * (op_type != "ConstantOfShape"), self.shape(x))

    def piece_broadcast(self, x):
        op_type = self.one_of("Add", "Max", "Sum", "PRelu", "MatMul", "Pow")
        self.op(op_type, x, self.tensor())

    def piece_einsum(self, x):
        operands = x, self.tensor()
        terms = ["".join(self.random.choice(list("abcD"), self.values[each].ndim)) for each in operands]
        terms = [self.one_of(term, f"...{term[1:]}", f"{term[:1]}...") for term in terms]
        kept = "".join(label for label in "cDab" if label in "".join(terms) and self.one_of(True, True, False))
        self.op("Einsum", *operands, equation=",".join(terms) + self.one_of("", f"->...{kept}"))

    def piece_slice(self, x):
        start, end = (self.size(x, 0, 0, 1, -1, 2**31 - 1, 2**63 - 1, -(2**63)) for _ in range(2))
        self.op("Slice", x, start, end, self.constant([self.axis(x)]), self.constant([self.one_of(1, 1, 2, -1)]))

    def piece_range(self, x):
        bounds = self.size(x, 0, 0, 1), self.size(x), self.constant([self.one_of(1, 1, 2, -1)])
        self.op("Cast", self.op("Range", *(self.op("Squeeze", each) for each in bounds)), to=1)

    def piece_axes(self, x):
        axes = self.one_of([], [self.constant([self.axis(x)])], [self.constant([])], [self.size(x)])
        op_type = self.one_of("Squeeze", "Unsqueeze", "ReduceSum")
        flags = ["keepdims", "noop_with_empty_axes"] * (op_type == "ReduceSum")
        self.op(op_type, x, *axes, **{name: self.one_of(0, 1) for name in flags})

    def piece_move(self, x):
        self.one_of(
            lambda: self.op("Transpose", x),
            lambda: self.op("Flatten", x, axis=self.axis(x)),
            lambda: self.op("Concat", x, self.one_of(x, self.tensor()), axis=self.axis(x)),
            lambda: self.op("Split", x, axis=self.axis(x), num_outputs=2, outputs=2),
            lambda: self.op("Pad", x, self.shape(x), "", self.constant([self.axis(x)])),
            lambda: self.op("TopK", x, self.size(x, 1), axis=self.axis(x), outputs=2),
            lambda: self.op("Cast", self.op("NonZero", x), to=1),
        )()

    def piece_sequence(self, x):
        split = self.one_of([], [self.constant(1)], [self.constant(2)], [self.size(x)], [self.constant([1, 1])])
        items = self.one_of(
            lambda: self.op("SplitToSequence", x, *split, axis=self.axis(x), keepdims=self.one_of(0, 1)),
            lambda: self.op("SequenceConstruct", x, self.tensor()),
            lambda: self.op("SequenceInsert", self.op("SequenceEmpty"), x),
        )()
        if self.one_of(True, False):
            items = self.op("SequenceInsert", items, self.tensor(), self.constant(0))
        if self.one_of(True, False):
            self.op("ConcatFromSequence", items, axis=self.axis(x), new_axis=self.one_of(0, 1))
        else:
            self.op("SequenceAt", items, self.constant(self.one_of(0, -1)))

    def piece_if(self, x):
        def branch():
            return [self.op(self.one_of("Neg", "Transpose", "Squeeze", "ReduceSum"), self.one_of(x, self.tensor()))]

        condition = self.op("Equal", self.size(x), self.size(x, 1, 2))
        self.op("If", condition, then_branch=self.body([], branch), else_branch=self.body([], branch))

    def piece_loop(self, x):
        def trip(_, going, state):
            grown = self.op("Concat", state, self.one_of(x, state), axis=self.axis(x))
            return [self.op("Identity", going), grown, self.op("Shape", self.one_of(x, state))]

        formals = [declared(self.name(), value) for value in (np.array(0), np.array(True), self.values[x])]
        trips = self.constant(self.one_of(0, 1, 2))
        self.op("Loop", trips, self.constant(True, bool), x, body=self.body(formals, trip), outputs=2)

    def piece_scan(self, x):
        formals = [helper.make_tensor_value_info(self.name(), onnx.TensorProto.FLOAT, [7])]  # a stale declaration
        body = self.body(formals, lambda item: [self.op("Shape", item), self.op("Neg", item)])
        self.op("Scan", x, body=body, num_scan_inputs=1, scan_input_axes=[self.axis(x)], outputs=2)


def _tensor_inputs(proto):
    return [info for info in proto.graph.input if info.type.HasField("tensor_type")]


def _untyped(names):
    return [onnx.ValueInfoProto(name=name) for name in names]


def _walk(nodes):
    for node in nodes:
        yield node
        for item in node.attribute:
            yield from _walk(item.g.node)
