"""The gates of a sparse mixture of experts. cl/experts.cl has the formulas."""

from neuronet.engine.tensor import Tensor
from neuronet.ops.elementwise import normal


def compute_top_gates(routing: Tensor, expert_count: int, top_count: int) -> Tensor:
    """(rows, 2, expert_count) logits and noise scales -> (rows, expert_count): a softmax over the largest logits."""
    graph, gates = routing.graph, routing.graph.tensor(routing.size // 2)
    noise = normal(graph, gates.size, routing.copies) if graph.mode.train else None
    sizes = {"ROWS": gates.size // expert_count, "EXPERTS": expert_count, "TOP": top_count}
    graph.op("TopKgates", "TopKgatesGrad", x=routing, noise=noise, y=gates, NOISY=graph.mode.train, **sizes)
    return gates


def apply_gates(x: Tensor, gates: Tensor) -> Tensor:
    """(rows, width), (rows) -> (rows, width + 1): each row with a 1 appended, times its gate."""
    y = x.graph.tensor(x.size + gates.size)
    x.graph.op("MaskWindows", "MaskWindowsGrad", x=x, gate=gates, y=y, WINDOWS=gates.size, WIDTH=x.size // gates.size)
    return y
