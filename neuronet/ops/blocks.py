"""Chooses the block of results that one work item of a kernel computes."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from neuronet.engine.graph import Graph


class BlockAxis(NamedTuple):
    """One axis of a result, and the candidate block lengths along it."""

    length: int
    blocks: Iterable[int]
    load_cost: float = 1.5  # the cost of the loads for the block's other axes, as extra length along this one


def list_divisors(size: int, limit: int) -> list[int]:
    return [divisor for divisor in range(1, min(size, limit) + 1) if size % divisor == 0]


def choose_block_shape(graph: Graph, items_per_block: int, limit: int, *axes: BlockAxis) -> tuple[int, ...]:
    """Return the fastest block shape of at most `limit` values.

    Large blocks need fewer loads, but may leave some of a GPU's workers idle.
    """

    def estimate_cost(shape: tuple[int, ...]) -> float:
        pairs = list(zip(axes, shape, strict=True))
        item_count = items_per_block * math.prod(-(-axis.length // block) for axis, block in pairs)
        return -(-item_count // graph.workers) * math.prod(block + axis.load_cost for axis, block in pairs)

    shapes = itertools.product(*(axis.blocks for axis in axes))
    return min((shape for shape in shapes if math.prod(shape) <= limit), key=estimate_cost)


def choose_block_size(graph: Graph, size: int, limit: int, item_count: int) -> int:
    """Return the fastest divisor of `size` up to `limit`. `item_count` is the number of items with blocks of 1."""
    return choose_block_shape(graph, item_count // size, limit, BlockAxis(size, list_divisors(size, limit)))[0]


def choose_vector_width(graph: Graph, size: int, width: int) -> int:
    """Return the constant ALONG for rows of `size`: `width` if it divides `size` and a CPU has one sample, else 1."""
    return width if graph.lanes == graph.workers == 1 and size % width == 0 else 1
