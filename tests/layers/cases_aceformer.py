"""ACEFormer's layers at sizes that are no multiple of a block size."""

from neuronet import constants as c
from tests.layers.checker import describe_layer, make_case

CASES = [
    make_case(
        133, describe_layer(c.defNeuronMHProbAttention, count=19, window=7, window_out=2, step=3, batch=50)
    ),  # keeps 14
    make_case(
        15,
        describe_layer(c.defResidualConv, count=5, window=3, window_out=7, batch=50),
        describe_layer(c.defNeuronMHProbAttention, count=5, window=7, window_out=6, step=1, batch=50),  # keeps all
    ),
    make_case(
        23,
        describe_layer(c.defNeuronProofOCL, window=3, step=3, count=8),  # overruns
        describe_layer(c.defNeuronBatchNormOCL, count=8, batch=40),
        describe_layer(c.defNeuronBaseOCL, count=19),
        describe_layer(c.defNeuronRevInDenormOCL, count=19, layers=2),  # wraps around
        describe_layer(c.defNeuronProofOCL, window=5, step=2, count=7),  # overlaps
        describe_layer(c.defNeuronProofOCL, window=2, step=3, count=2),  # skips
    ),
    make_case(26, describe_layer(c.defNeuronACEEMD, count=13, window=2), describe_layer(c.defNeuronBaseOCL, count=3)),
]
