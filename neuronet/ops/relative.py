"""The queries of relative attention. cl/attention.cl has the formulas."""

from neuronet.engine.tensor import Tensor
from neuronet.engine.weights import Parameter


def add_global_biases(q: Tensor, content_bias: Parameter, position_bias: Parameter) -> Tensor:
    """Return the two biased versions of the queries `q` that ChunkedAttention reads."""
    y = q.graph.tensor(2 * q.size)
    q.graph.op("RelativeQueries", "RelativeQueriesGrad", q=q, gc=content_bias, gp=position_bias, y=y, SIZE=q.size)
    return y
