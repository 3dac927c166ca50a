"""The layer descriptions of the Decision Transformer and Conformer articles, at their published sizes."""

from neuronet import SIGMOID, TANH, CLayerDescription, LReLU
from neuronet import constants as c


def describe_decision_transformer() -> list[CLayerDescription]:
    """One call per bar: its 9 features, the account (8), time (4), reward to go (3) and the last action (6)."""
    return [
        CLayerDescription(c.defNeuronBaseOCL, count=30, activation=None),
        CLayerDescription(c.defNeuronBatchNormOCL, count=30, batch=1000, activation=None),
        CLayerDescription(c.defNeuronEmbeddingOCL, count=100, window_out=16, windows=[9, 8, 4, 3, 6]),
        CLayerDescription(
            c.defNeuronMLMHSparseAttentionOCL, count=500, window=16, window_out=16, step=4, layers=4, probability=0.3
        ),
        *(
            CLayerDescription(c.defNeuronBaseOCL, count=512, activation=activation)
            for activation in (LReLU, TANH, LReLU)
        ),
        CLayerDescription(c.defNeuronBaseOCL, count=12, activation=SIGMOID),
        CLayerDescription(c.defNeuronVAEOCL, count=6),
    ]


def describe_conformer_encoder() -> list[CLayerDescription]:
    """One call per bar. The last layer is the second input of the Actor and the Critic."""
    return [
        CLayerDescription(c.defNeuronBaseOCL, count=9, activation=None),
        CLayerDescription(c.defNeuronBatchNormOCL, count=9, batch=1000, activation=None),
        CLayerDescription(c.defNeuronEmbeddingOCL, count=100, window_out=4, windows=[4, 1, 1, 1, 2]),
        CLayerDescription(c.defNeuronConvOCL, count=500, window=4, step=4, window_out=8),
        CLayerDescription(c.defNeuronPEOCL, count=100, window=40),
        *(
            CLayerDescription(c.defNeuronConformerOCL, count=100, window=8, window_out=8, step=4, layers=5)
            for _ in range(5)
        ),
    ]


def _describe_conformer_trunk(input_size: int) -> list[CLayerDescription]:
    return [
        CLayerDescription(c.defNeuronBaseOCL, count=input_size, activation=None),
        CLayerDescription(c.defNeuronBaseOCL, count=8, activation=SIGMOID),
        *(
            CLayerDescription(
                c.defNeuronCrossAttenOCL, units=[1, 500], windows=[8, 8], window_out=16, step=4, activation=None
            )
            for _ in range(3)
        ),
        CLayerDescription(c.defNeuronBaseOCL, count=512, activation=SIGMOID),
    ]


def describe_conformer_actor() -> list[CLayerDescription]:
    return [
        *_describe_conformer_trunk(12),
        CLayerDescription(c.defNeuronBaseOCL, count=12, activation=None),
        CLayerDescription(c.defNeuronVAEOCL, count=6),
    ]


def describe_conformer_critic() -> list[CLayerDescription]:
    return [
        *_describe_conformer_trunk(6),
        CLayerDescription(c.defNeuronBaseOCL, count=512, activation=SIGMOID),
        CLayerDescription(c.defNeuronBaseOCL, count=3, activation=None),
    ]
