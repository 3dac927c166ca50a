"""The cosine embedding of quantile fractions. cl/quantile.cl has the formula."""

from neuronet.engine.tensor import Tensor


def compute_cosine(turns: Tensor) -> Tensor:
    """Return cos(2 pi turns)."""
    y = turns.graph.tensor(turns.size)
    turns.graph.op("FQF_Cosine", "FQF_CosineGradient", x=turns, y=y, size=turns.size)
    return y
