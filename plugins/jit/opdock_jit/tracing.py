"""The trace that operators record into: the toolkit's primitives, as cpu-jit's routines."""

from typing import Any

from opdock.toolkit import Window
from opdock.toolkit.recording import Output, Tensor
from opdock_jit.routines import (
    attention,
    branches,
    channelwise,
    elementwise,
    gather,
    gemm,
    indexed,
    interpolate,
    panels,
    refusal,
    rows,
    scans,
    trees,
    winograd,
)
from opdock_jit.routines.images import channels_last, planar
from opdock_jit.routines.reduce import reduce, reduce_to_moments
from opdock_jit.runtime.trace import Trace


class JitTrace(Trace):
    copy = elementwise.copy
    evaluate_into = elementwise.evaluate_into
    fill_ramp = elementwise.fill_ramp
    gather = gather.gather
    read_at = indexed.read_at
    write_at = indexed.write_at
    scan = scans.scan
    search = scans.search
    interpolate = interpolate.interpolate
    matrices = panels.pack_panels
    multiply = gemm.multiply
    reduce = reduce
    moments = reduce_to_moments
    normalize = rows.normalize
    attend = attention.attend
    refuse = refusal.refuse
    score_trees = trees.score_trees
    skip_unless = branches.skip_unless
    fail = branches.fail

    def slide(self, kind: channelwise.Kind, x: Tensor, window: Window, output: Output) -> None:
        channelwise.slide(self, kind, channels_last(x), planar(window), output.viewed(channels_last))

    def convolve(self, x: Tensor, filters: Any, groups: int, window: Window, output: Output) -> None:
        x, window, output = channels_last(x), planar(window), output.viewed(channels_last)
        if isinstance(filters, channelwise.Weights):
            channelwise.slide(self, "convolve", x, window, output, filters.taps)
        elif isinstance(filters, winograd.Weights):
            winograd.convolve(self, x, filters, window, output)
        else:
            gemm.convolve(self, x, filters, window, output)
