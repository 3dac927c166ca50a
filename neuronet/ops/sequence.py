"""Ops on sequences (steps, width), oldest step first: causal convolutions, norms over a step, and the scan."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neuronet.engine.device import Device
from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Module, Parameter
from neuronet.ops.blocks import choose_block_size
from neuronet.ops.dense import Matrix, apply_affine_map
from neuronet.ops.norm import normalize


def _get_sequence_sizes(x: Tensor, width: int) -> dict[str, int]:
    return {"STEPS": x.size // width, "WIDTH": width}


def _allocate_derivative(x: Tensor, size: int) -> Tensor | None:
    return x.graph.tensor(size) if x.graph.learns else None


class LinearMap(Matrix):
    """(outputs, inputs[, taps]) without a bias. A row of inputs is mapped to (taps, outputs)."""

    def __init__(self, inputs: int, outputs: int, taps: int = 1) -> None:
        super().__init__(inputs, taps * outputs)
        self.shape, self.taps = (outputs, inputs, taps) if taps > 1 else (outputs, inputs), taps
        self.has_bias, self.fan_in = False, inputs * taps

    def compute_offsets(self, device: Device) -> NDArray[np.intp]:
        by_tap = self.compute_offset_grid(device)[0, :, :-1, 0].reshape(self.taps, -1, self.inputs)
        return np.moveaxis(by_tap, 0, -1).reshape(self.shape)

    def __call__(self, x: Tensor) -> Tensor:
        return apply_affine_map(x, self)


def apply_exact_gelu(x: Tensor) -> Tensor:
    """x Phi(x). The activation GELU is the original's, which has a sigmoid for Phi."""
    y = x.graph.tensor(x.size)
    x.graph.op("ExactGELU", "ExactGELUGrad", x=x, y=y, derivative=_allocate_derivative(x, x.size), size=x.size)
    return y


def reverse_steps(x: Tensor, width: int) -> Tensor:
    graph, y, sizes = x.graph, x.graph.tensor(x.size), _get_sequence_sizes(x, width)
    graph.record_call("ReverseSteps", x=x, y=y, **sizes)
    if x.needs_gradient:
        graph.tape_callback(
            lambda: graph.record_call("ReverseSteps", x=graph.gradients[y], y=graph.get_gradient_target(x), **sizes), y
        )
    return y


def _scale_channels(x: Tensor, gamma: Parameter, beta: Parameter | None = None) -> Tensor:
    y, sizes = x.graph.tensor(x.size), _get_sequence_sizes(x, gamma.shape[0])
    x.graph.op("ChannelAffine", "ChannelAffineGrad", x=x, gamma=gamma, beta=beta, y=y, SHIFT=bool(beta), **sizes)
    return y


class LayerNorm(Module):
    def __init__(self, width: int) -> None:
        self.gamma, self.beta = Parameter(width, value=1.0), Parameter(width)

    def __call__(self, x: Tensor) -> Tensor:
        return _scale_channels(normalize(x, self.gamma.shape[0]), self.gamma, self.beta)


class GatedNorm(Module):
    """x SiLU(gate), normalised to a mean square of 1 in each step and scaled by channel."""

    def __init__(self, width: int) -> None:
        self.w = Parameter(width, value=1.0)

    def __call__(self, x: Tensor, gate: Tensor) -> Tensor:
        graph, sizes = x.graph, _get_sequence_sizes(x, self.w.shape[0])
        y, inverse = graph.tensor(x.size), graph.tensor(sizes["STEPS"])
        graph.op("GatedNorm", "GatedNormGrad", x=x, gate=gate, y=y, inverse=inverse, **sizes)
        return _scale_channels(y, self.w)


class CausalConv(Module):
    """The outputs form `groups`. The first has the given dilation, and each later one twice that of the one before."""

    def __init__(
        self, inputs: int, outputs: int, taps: int, dilation: int = 1, groups: int = 1, with_gelu: bool = False
    ) -> None:
        self.filters, self.bias = LinearMap(inputs, outputs, taps), Parameter(outputs, fan_in=inputs * taps)
        self.sizes = {"WIDTH": outputs, "TAPS": taps, "DILATION": dilation, "GROUP": outputs // groups}
        self.sizes["WITH_GELU"] = with_gelu

    def __call__(self, x: Tensor) -> Tensor:
        steps = x.size // self.filters.inputs
        y = x.graph.tensor(steps * self.sizes["WIDTH"])
        arguments = {"z": self.filters(x), "bias": self.bias, "y": y, "STEPS": steps, **self.sizes}
        derivative = _allocate_derivative(x, y.size) if self.sizes["WITH_GELU"] else None
        x.graph.op("CausalConvTaps", "CausalConvTapsGrad", derivative=derivative, **arguments)
        return y


class ChannelConv(Module):
    """A causal convolution of each channel alone, through SiLU."""

    def __init__(self, width: int, taps: int) -> None:
        self.w = Parameter(width, taps + 1, fan_in=taps)

    def __call__(self, x: Tensor) -> Tensor:
        y, sizes = x.graph.tensor(x.size), {"TAPS": self.w.shape[1] - 1, **_get_sequence_sizes(x, self.w.shape[0])}
        x.graph.op(
            "ChannelConv", "ChannelConvGrad", x=x, w=self.w, y=y, derivative=_allocate_derivative(x, x.size), **sizes
        )
        return y


def run_selective_scan(u: Tensor, delta: Tensor, a: Parameter, skip: Parameter, head: int, state: int) -> Tensor:
    """u (steps, heads * head + 2 * state) and delta (steps, heads) -> (steps, heads * head), defined in cl/scan.cl."""
    graph, heads, learn = u.graph, a.shape[0], u.graph.mode.learn
    steps, inner, row = delta.size // heads, heads * head, heads * head + 2 * state
    sizes = {"STEPS": steps, "HEADS": heads, "HEAD": head, "STATE": state}
    y, decay = graph.tensor(steps * inner), graph.tensor(delta.size)
    x, b, c = (u, 0, row, head), (u, inner, row, 0), (u, inner + state, row, 0)  # tensor, column, strides

    def record_scan(q: Any, k: Any, v: Any, out: Any, out_row: int, is_reversed: bool, is_main: bool) -> None:
        keys, values = (state, head) if is_main else (head, state)
        arguments = {"KEYS": keys, "VALUES": values, "OUT_ROW": out_row, "BACKWARD": is_reversed, "MAIN": is_main}
        arguments |= sizes
        for name, (tensor, *addressing) in zip("QKV", (q, k, v), strict=True):
            arguments |= dict(
                zip((name.lower(), f"{name}_AT", f"{name}_ROW", f"{name}_HEAD"), (tensor, *addressing), strict=True)
            )
        chunk_count = max(1, min(graph.workers // (heads * values), math.isqrt(steps)))
        arguments |= {"BLOCK": choose_block_size(graph, values, 4, heads * values), "CHUNKS": chunk_count}
        record_call = functools.partial(
            graph.record_call, "SelectiveScan", delta=delta, decay=decay, skip=skip, **arguments
        )
        ends = graph.tensor((chunk_count - 1) * (keys + 1) * heads * values) if chunk_count > 1 else None
        if ends is not None:
            record_call(ends=None, out=ends, ENDS=True)
        record_call(ends=ends, out=out, ENDS=False)

    def record_backward() -> None:
        dy, du = graph.gradients[y], graph.get_gradient_target(u) if u.needs_gradient else None
        g, terms = (dy, 0, inner, head), graph.tensor(3 * delta.size)
        head_db, head_dc = graph.tensor(delta.size * state), graph.tensor(delta.size * state)
        record_scan(b, c, g, du, row, is_reversed=True, is_main=True)
        record_scan(x, g, c, head_db, heads * state, is_reversed=True, is_main=False)
        record_scan(g, x, b, head_dc, heads * state, is_reversed=False, is_main=False)
        graph.record_call(
            "SelectiveScanHeadsGrad",
            u=u,
            delta=delta,
            dy=dy,
            head_db=head_db,
            head_dc=head_dc,
            du=du,
            terms=terms,
            **sizes,
        )
        da, dskip = (graph.get_gradient_target(weights) if learn else None for weights in (a, skip))
        ddelta = graph.get_gradient_target(delta) if delta.needs_gradient else None
        graph.record_call(
            "SelectiveScanStepsGrad", terms=terms, delta=delta, a=a, ddelta=ddelta, da=da, dskip=dskip, **sizes
        )

    graph.record_call("ScanDecay", delta=delta, a=a, decay=decay, **sizes)
    record_scan(c, b, x, y, inner, is_reversed=False, is_main=True)
    if learn or u.needs_gradient or delta.needs_gradient:
        graph.tape_callback(record_backward, y)
    return y
