"""The time steps of LSTM and GRU, in one launch. recurrent.cl describes it."""

from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit.recording import Epilogue, Tensor, families, round_up
from opdock_opencl.codegen.terms import Complaint
from opdock_opencl.runtime.trace import Trace
from opdock_opencl.runtime.weights import DeviceWeights
from opdock_opencl.schedules import PANEL

_DEFINES = {"lstm": {"LSTM": 1}, "gru": {"RESETS_FIRST": 1}, "gru_linear_before_reset": {}}


def pack(store: DeviceWeights, gates: Array, candidate: Array, candidate_bias: Array) -> dict[str, Tensor]:
    directions, units, _ = gates.shape
    by_gate = np.concatenate([gates, candidate], 2, dtype=np.float32).reshape(directions, units, -1, units)
    padded = np.pad(by_gate, [(0, 0)] * 3 + [(0, -units % PANEL)])
    return {"w": store.constant(padded)} | ({"bias": store.constant(candidate_bias)} if candidate_bias.size else {})


def run_steps(
    trace: Trace,
    cell: families.Cell,
    projected: Tensor,
    weights: dict[str, Tensor],
    lengths: Tensor,
    states: list[Tensor],
    y: Tensor,
    first_backward: int,
) -> None:
    steps, directions, sequences, units = y.shape
    results = dict(zip(("hidden", "cell"), states))
    results["spare"] = trace.empty((directions, sequences, 3, round_up(units, PANEL)))
    # An axis of one sequence still has the stride that leads to the next direction.
    results = {name: trace.reshaped(x, (1, directions * sequences, *x.shape[2:])) for name, x in results.items()}
    arguments: dict[str, Any] = {"projected": projected, "lengths": lengths, **weights, **results}
    arguments |= {"steps": steps, "sequences": sequences, "units": units, "first_backward": first_backward}
    trace.launch(
        "recurrent",
        "recurrent.cl",
        directions * sequences * trace.schedule.group,
        Epilogue().into(y),
        arguments,
        defines=_DEFINES[cell],
        lanes=1 if trace.schedule.on_gpu else None,
        complaint=Complaint("", "sequence_lens must be from 0 to {}", (steps,)),
        writes=results,
    )
