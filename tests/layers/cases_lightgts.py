"""LightGTS's layers at sizes that are no multiple of a block size. The output of each layer of a case is checked."""

from neuronet import constants as c
from tests.layers.checker import describe_layer, make_case

ACTIVATED = [describe_layer(c.defNeuronBaseOCL, count=7, activation=activation) for activation in c.ENUM_ACTIVATION]
CROSS = {"window_out": 3, "step": 2}

CASES = [
    make_case(7, *ACTIVATED),
    make_case(
        93,
        describe_layer(c.defNeuronBaseOCL, count=37),
        describe_layer(c.defNeuronBaseOCL, count=1),
        describe_layer(c.defNeuronBaseOCL, count=5),
    ),
    make_case(
        22,
        describe_layer(
            c.defNeuronConvOCL, window=4, step=3, count=5, window_out=3, layers=2, activation=c.TANH
        ),  # overruns
        describe_layer(c.defNeuronConvOCL, window=3, step=1, count=8, window_out=1, layers=3),  # overlaps
        describe_layer(c.defNeuronConvOCL, window=2, step=5, count=5, window_out=17, activation=c.GELU),  # skips
    ),
    make_case(
        14,
        describe_layer(c.defNeuronBatchNormWithNoise, count=14, batch=40),
        describe_layer(c.defNeuronBatchNormOCL, count=14, batch=10_000, activation=c.TANH),
        describe_layer(c.defNeuronBatchNormOCL, count=14, batch=1, activation=c.ELU),
        describe_layer(c.defNeuronVAEOCL, count=7),
    ),
    make_case(
        15,
        describe_layer(c.defNeuronConcatDiff, count=5, layers=3, step=2),
        describe_layer(c.defNeuronTransposeOCL, count=10, window=3),
        describe_layer(c.defNeuronRoPE, count=5, window=6),
        describe_layer(c.defNeuronTransposeRCDOCL, count=3, window=5, step=2),
        describe_layer(c.defNeuronRoPE, count=3, window=2, variables=5),
    ),
    make_case(
        15,
        describe_layer(c.defMamba4CastEmbeding, count=5, window=3, window_out=11, windows=[3600, 86400], batch=30),
        describe_layer(c.defNeuronTSPositionEncoder, count=5, window=11, window_out=3, windows=[7, 604800, 31536000]),
    ),
    make_case(
        69,
        describe_layer(c.defNeuronAdaptConv, count=4, window=9, window_out=3, variables=3),
        describe_layer(
            c.defNeuronAdaptConv, count=7, window=11, window_out=2, variables=4
        ),  # patches longer than the series
    ),
    make_case(
        30, describe_layer(c.defNeuronComplexMLMHAttentionOCL, count=5, window=3, window_out=3, step=2, layers=2)
    ),
    make_case(
        15,
        describe_layer(c.defNeuronRelativeSelfAttention, count=3, window=5, **CROSS),
        describe_layer(c.defNeuronRelativeCrossAttention, units=[3, 67], windows=[5, 2], **CROSS),
    ),
    make_case(  # the keys are split into chunks
        160,
        describe_layer(c.defNeuronRelativeSelfAttention, count=32, window=5, window_out=8, step=3),
        describe_layer(c.defNeuronTimeMoEAttention, units=[3, 40, 3], windows=[5, 4, 2, 2], window_out=6, step=3),
    ),
    make_case(
        26,
        describe_layer(c.defNeuronMHConvOCL, window=7, step=3, count=3, window_out=5, heads=[2, 2], activation=c.TANH),
        describe_layer(
            c.defNeuronMHFeedForward, count=5, window=6, window_out=12, heads=[1, 4]
        ),  # a head with no inputs
        describe_layer(
            c.defNeuronMHFeedForward, count=2, window=5, window_out=7, heads=[3, 4]
        ),  # a head past the inputs
        describe_layer(c.defNeuronSwiGLUOCL, window=4, step=3, count=4, window_out=3, variables=3),
    ),
    make_case(
        30,
        describe_layer(c.defNeuronTimeMoESparseExperts, count=3, window=5, window_out=3, variables=2, layers=5, step=3),
    ),
    make_case(15, describe_layer(c.defNeuronDMHAttention, count=3, window=5, layers=2, **CROSS)),
    make_case(
        13, describe_layer(c.defNeuronCrossDMHAttention, units=[1, 3], windows=[13, 5], layers=2, window_out=3, step=4)
    ),
    make_case(
        21, describe_layer(c.defNeuronTimeMoEAttention, units=[2, 7, 5], windows=[5, 3, 3, 2], layers=2, **CROSS)
    ),
]
