"""The layers that the series' other articles share, at sizes that are no multiple of a block size."""

from neuronet import constants as c
from tests.layers.checker import describe_layer, make_case

QUANTILE_CASE = make_case(
    6,
    describe_layer(c.defNeuronFQF, count=6, window_out=5),
    describe_layer(c.defNeuronSoftActorCritic, count=6, window_out=5, activation=c.SIGMOID),
)
SPARSE_CASE = make_case(
    95,
    describe_layer(
        c.defNeuronMLMHSparseAttentionOCL,
        window=5,
        window_out=3,
        step=2,
        count=19,
        layers=2,
        probability=0.4,
        activation=c.TANH,
    ),
    describe_layer(c.defNeuronMLMHAttentionOCL, window=5, window_out=3, step=2, count=19),
)
CASES = [
    make_case(
        14,
        describe_layer(
            c.defNeuronMultiWindowsConvWPadOCL,
            windows=[3, 4],
            step=3,
            window_out=2,
            count=3,
            layers=2,
            activation=c.SoftPlus,
        ),
        describe_layer(c.defNeuronPEOCL, count=8, window=3),
        describe_layer(c.defNeuronPatchingOCL, window=4, step=3, window_out=2, count=3, layers=3, activation=c.TANH),
        describe_layer(c.defNeuronDropoutOCL, count=18, probability=0.3),
        describe_layer(c.defNeuronMultiModels, window=6, count=3, step=3, activation=c.SIGMOID),
        describe_layer(c.defNeuronLearnabledPE, count=9),
        describe_layer(c.defNeuronConvSAMOCL, window=3, step=2, window_out=2, count=4, layers=7, probability=0),
        describe_layer(c.defNeuronConcatenate, count=6, window=0, step=5, activation=c.LReLU),
        describe_layer(c.defNeuronCGConvOCL, window=6, count=6),
        describe_layer(c.defNeuronBaseSAMOCL, count=6, probability=0.7),
        describe_layer(c.defNeuronSoftMaxOCL, count=3, step=2),
        describe_layer(c.defNeuronFreDFOCL, window=3, count=2, step=0),
    ),
    QUANTILE_CASE,
    SPARSE_CASE,
    make_case(
        25,
        describe_layer(c.defNeuronMH2AttentionOCL, window=5, window_out=2, step=3, count=5),
        describe_layer(c.defNeuronCrossAttenOCL, windows=[5, 3], units=[5, 5], window_out=2, step=3),
        describe_layer(
            c.defNeuronMLCrossAttentionMLKV, windows=[5, 3], units=[5, 5], heads=[3, 2], window_out=2, layers=3, step=2
        ),
    ),
    make_case(
        40,
        describe_layer(c.defNeuronNODEOCL, window=5, step=2, count=4),
        describe_layer(c.defNeuronConformerOCL, window=5, window_out=8, step=2, layers=2, count=4),
    ),
    make_case(
        21,
        describe_layer(c.defNeuronFEDW, window=7, count=3, window_out=4),
        describe_layer(c.defNeuronTiDEOCL, window=7, window_out=7, count=3, step=2, windows=[7], batch=50),
        describe_layer(c.defNeuronRMAT, window=7, window_out=2, count=3, step=2, layers=2, batch=50),
    ),
]
