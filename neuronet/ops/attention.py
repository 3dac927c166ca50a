"""Relative attention, over keys that may be processed in chunks. cl/attention.cl has the formulas."""

import math

from neuronet.engine.graph import AddTo, Graph
from neuronet.engine.tensor import Tensor
from neuronet.ops.blocks import BlockAxis, choose_block_shape, choose_block_size, choose_vector_width, list_divisors
from neuronet.ops.products import compute_softmax_constants

MAX_CHUNKS, MIN_KEYS_PER_CHUNK = 16, 8  # beyond these limits, the calls cost more than the cache saves


def count_chunks(graph: Graph, key_count: int, values_per_key: int) -> int:
    """Return the smallest number of chunks of keys for which a chunk's tensors stay in cache."""
    counts = list_divisors(key_count, min(max(key_count // MIN_KEYS_PER_CHUNK, 1), MAX_CHUNKS))
    capacity = graph.layout.cache_capacity
    return next((count for count in counts if key_count // count * values_per_key <= capacity), counts[-1])


class ChunkedAttention:
    """Call `record_scores` and then `record_weighted_sum` for each of `chunk_count` chunks of `key_count` keys.

    The result is `y`, (units, heads, head_size).
    """

    def __init__(
        self, queries: Tensor, units: int, heads: int, head_size: int, key_count: int, chunk_count: int
    ) -> None:
        self._graph = graph = queries.graph
        self._queries, self._shape, self._chunk_index = queries, (units, heads, head_size, key_count), 0
        self._keys_first = graph.workers > 1 or graph.lanes == 1
        self._log_sums = [None, *(graph.tensor(units * heads) if chunk_count > 1 else None for _ in range(chunk_count))]
        self._mean, self.y = graph.tensor(units * heads), graph.tensor(units * heads * head_size)

    def _compute_constants(self, context: Tensor, is_forward: bool) -> dict[str, int]:
        graph, (units, heads, head_size, key_count), copies = self._graph, self._shape, self._queries.copies
        limit = graph.layout.max_accumulators
        vector_width = choose_vector_width(graph, head_size, 8) if is_forward else 1
        run = list_divisors(head_size // vector_width, 4)[-1]
        if graph.workers > 1:
            run = math.gcd(head_size, 4 // graph.lanes)
        run_count = heads * head_size // (vector_width * run)
        axes = BlockAxis(units, list_divisors(units, 8)), BlockAxis(key_count, list_divisors(key_count, 4))
        pair_queries, pair_keys = choose_block_shape(graph, copies * heads, limit, *axes)
        query_items, key_items = copies * units * run_count, context.copies * key_count * run_count
        return {
            **dict(zip(("UNITS", "HEADS", "KEY", "KEYS"), self._shape, strict=True)),
            "PAIR_QUERIES": pair_queries,
            "PAIR_KEYS": pair_keys,
            "KEYS_FIRST": self._keys_first,
            "PLAIN_COPIES": context.copies,
            "ALONG": vector_width,
            "RUN": run,
            "OUT_BLOCK": choose_block_size(graph, units, min(limit // run, 8), query_items),
            "QUERY_BLOCK": choose_block_size(graph, units, min(limit // (2 * run), 8), query_items),
            "KEY_BLOCK": choose_block_size(graph, key_count, min(limit // (3 * run), 8), key_items),
        }

    def record_scores(self, keys: Tensor, key_biases: Tensor) -> None:
        graph, (units, heads, _, key_count) = self._graph, self._shape
        self._scores, self._probabilities = (graph.tensor(units * heads * key_count) for _ in range(2))
        arguments = {"q": self._queries, "k": keys, "bk": key_biases, "t": self._scores}
        graph.record_call("MHRelativeAttentionScore", **arguments, **self._compute_constants(keys, True))
        graph.tape_kernels("MHRelativeAttentionInsideGradients", **arguments, **self._compute_constants(keys, False))
        self._previous_fraction = graph.tensor(units * heads) if self._chunk_index else None
        graph.record_call(
            "SoftMax_FeedForward",
            x=self._scores,
            y=self._probabilities,
            previous_log_sum=self._log_sums[self._chunk_index],
            log_sum=self._log_sums[self._chunk_index + 1],
            previous_fraction=self._previous_fraction,
            FOLLOWS=self._chunk_index > 0,
            **compute_softmax_constants(self._scores, key_count, units * heads if self._keys_first else 1),
        )

    def record_weighted_sum(self, values: Tensor, value_biases: Tensor) -> None:
        graph, chunk_count = self._graph, len(self._log_sums) - 1
        arguments = {"p": self._probabilities, "v": values, "bv": value_biases}
        graph.record_call(
            "MHRelativeAttentionOut",
            y=AddTo(self.y) if self._chunk_index else self.y,
            previous_fraction=self._previous_fraction,
            **arguments,
            **self._compute_constants(values, True),
        )
        self._chunk_index += 1
        graph.tape_kernels(
            *["MHRelativeAttentionMeanGrad"] * (self._chunk_index == chunk_count),
            "MHRelativeAttentionOutGrad",
            t=self._scores,
            y=self.y,
            mean=self._mean,
            log_sum=self._log_sums[self._chunk_index],
            total_log_sum=self._log_sums[-1],
            CHUNKED=chunk_count > 1,
            **arguments,
            **self._compute_constants(values, False),
        )
