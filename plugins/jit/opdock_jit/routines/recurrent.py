"""The time steps of LSTM and GRU. An item takes one direction and a few sequences from start to end."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from opdock.toolkit.recording import Tensor, ceil_div, maximum, minimum, round_up
from opdock_jit.codegen.arguments import Bytes, Floats, Floats4D, Int
from opdock_jit.codegen.builder import Builder, dot, unravel
from opdock_jit.codegen.functions import sigmoid, tanh
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.microkernel import Multiplier, Multiply, Multiplying, Product, cycles_of
from opdock_jit.runtime.trace import Trace

Cell = Literal["lstm", "gru", "gru_linear_before_reset"]

_SEQUENCES = 6


class Recurrence(NamedTuple):
    """Packed weights for each direction. GRU's candidate has its own, as it may have to wait for the reset gate."""

    gates: Tensor
    candidate: Tensor
    candidate_bias: Tensor


class _Arguments(NamedTuple):
    projected: Floats4D
    """[time, direction, sequence, gates]: the inputs' share of the sums, with the biases."""
    y: Floats4D
    hidden: Floats
    """[direction, sequence, unit], updated in place. So is `memory`, LSTM's cell."""
    memory: Floats
    lengths: Bytes
    gates: Floats
    gates_stride: Int
    candidate: Floats
    candidate_stride: Int
    candidate_bias: Floats
    first_backward: Int
    block: Int
    blocks: Int
    stride: Int
    multiply: Multiplying


@dataclass(frozen=True)
class Recurrent(Launchable[_Arguments]):
    cell: Cell
    name, arguments = "recurrent", _Arguments

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        (direction, block), (steps, _, sequences, units) = unravel(item, [a.blocks]), a.y.shape
        first, lanes = block * a.block, b.target.lanes
        rows, lengths = (sequences - first).at_most(a.block), a.lengths.viewed_as("int32") + first
        hidden, memory = (state + (direction * sequences + first) * units for state in (a.hidden, a.memory))
        sums, recalled, kept = scratch, scratch + a.stride * _SEQUENCES, scratch + a.stride * (2 * _SEQUENCES)
        offsets = b.array("int64", _SEQUENCES)
        for row in b.range(rows):
            offsets[row], length = row * units, lengths[row].astype("int64")
            with b.when((length < 0) | (length > steps)):
                b.leave(1)
            for state in (hidden, memory):  # as in onnxruntime, an empty sequence ends in zeros
                (state + row * units).clear(length.equals(0).select(units, 0))

        def multiply(x: Pointer, weights: Pointer, columns: Expr, to: Pointer) -> None:
            product = Product(
                x,
                offsets,
                rows,
                segment_offsets=offsets,
                segment_depth=units,
                weights=weights,
                columns=columns,
                result=to,
                result_stride=a.stride,
            )
            a.multiply(product)

        def load(start: Pointer, unit: Expr) -> Expr:
            return (start + unit).load_up_to(lanes, units - unit)

        for step in b.range(steps):
            time = (direction >= a.first_backward).select(steps - 1 - step, step)

            def total(row: Expr, unit: Expr, gate: int, time: Expr = time) -> Expr:
                projected = load(
                    a.projected + dot((time, direction, first + row), a.projected.strides) + units * gate, unit
                )
                if self.cell != "lstm" and gate == 2:
                    return projected
                return projected + (sums + row * a.stride + units * gate + unit).load(lanes)

            multiply(hidden, a.gates + direction * a.gates_stride, units * (4 if self.cell == "lstm" else 2), sums)
            if self.cell == "gru":
                for row in b.range(rows):
                    for unit in b.range(0, units, lanes):
                        (kept + offsets[row] + unit).store(
                            sigmoid(total(row, unit, 1)) * load(hidden + offsets[row], unit)
                        )
            if self.cell != "lstm":
                multiply(
                    kept if self.cell == "gru" else hidden,
                    a.candidate + direction * a.candidate_stride,
                    units,
                    recalled,
                )
            for row in b.range(rows):
                y = a.y + dot((time, direction, first + row), a.y.strides)
                active = time < lengths[row].astype("int64")
                y.clear(active.select(0, units))
                for unit in b.range(0, active.select(units, 0), lanes):
                    if self.cell == "lstm":
                        admit, emit, retain = (sigmoid(total(row, unit, gate)) for gate in range(3))
                        cell = retain.multiply_add(load(memory + offsets[row], unit), admit * tanh(total(row, unit, 3)))
                        (memory + offsets[row] + unit).store_up_to(cell, units - unit)
                        new = emit * tanh(cell)
                    else:
                        recall = (recalled + row * a.stride + unit).load(lanes)
                        recall += load(a.candidate_bias + direction * units, unit)
                        if self.cell != "gru":
                            recall *= sigmoid(total(row, unit, 1))
                        update = sigmoid(total(row, unit, 0))
                        new = (1 - update) * tanh(total(row, unit, 2) + recall) + update * load(
                            hidden + offsets[row], unit
                        )
                    for target in (hidden + offsets[row], y):
                        (target + unit).store_up_to(new, units - unit)


def run_steps(
    trace: Trace,
    cell: Cell,
    projected: Tensor,
    weights: Recurrence,
    lengths: Tensor,
    states: list[Tensor],
    y: Tensor,
    first_backward: int,
) -> None:
    steps, directions, sequences, units = y.shape
    block = maximum(1, minimum(_SEQUENCES, ceil_div(sequences * directions, trace.threads)))
    blocks, stride = ceil_div(sequences, block), round_up(projected.shape[3], 64)
    arguments = _Arguments(
        projected=projected,
        y=y,
        hidden=states[0],
        memory=states[-1],
        lengths=lengths,
        gates=weights.gates,
        gates_stride=weights.gates.strides[0],
        candidate=weights.candidate,
        candidate_stride=weights.candidate.strides[0],
        candidate_bias=weights.candidate_bias,
        first_backward=first_backward,
        block=block,
        blocks=blocks,
        stride=stride,
        multiply=Multiplier.of(trace.target, Multiply(), 4 * units if cell == "lstm" else None),
    )
    cycles = (
        steps * directions * blocks * (cycles_of(trace.target, block, units, projected.shape[3]) + 8 * block * units)
    )
    complaint = "sequence_lens must be from 0 to {}", steps
    trace.launch(Recurrent(cell), arguments, directions * blocks, cycles, 3 * _SEQUENCES * stride, complaint)
