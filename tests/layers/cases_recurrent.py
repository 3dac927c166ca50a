"""The layers with recurrent state. The shared checks start from state 0, and test_recurrent.py carries it."""

from neuronet import constants as c
from tests.layers.checker import describe_layer, make_case

CASES = [
    make_case(
        6,
        describe_layer(c.defNeuronEmbeddingOCL, count=3, window_out=5, windows=[3, 1, 2]),
        describe_layer(c.defNeuronLSTMOCL, count=5, layers=3),
        describe_layer(c.defNeuron2DSSMOCL, windows=[5, 5], units=[3, 3]),
        describe_layer(c.defNeuronChimera, windows=[5, 5], units=[3, 3]),
    )
]
