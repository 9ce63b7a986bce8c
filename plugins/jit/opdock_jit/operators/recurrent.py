"""The toolkit's LSTM and GRU, over cpu-jit's routine."""

from opdock.plugin import Array
from opdock.toolkit.recording import Tensor, families
from opdock_jit.operators.registry import OPERATORS
from opdock_jit.routines.recurrent import Recurrence, run_steps
from opdock_jit.runtime.weights import WeightStore


def _pack(store: WeightStore, gates: Array, candidate: Array, candidate_bias: Array) -> Recurrence:
    return Recurrence(store.panels(gates), store.panels(candidate), Tensor.constant(candidate_bias))


families.add_recurrent_layers(OPERATORS, families.Recurrence(_pack, run_steps))
