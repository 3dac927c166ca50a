"""The layers of Mamba4Cast and of LightGTS's forecaster at sizes that are no multiple of a block size."""

from neuronet import constants as c
from tests.layers.checker import describe_layer, make_case

CASES = [
    make_case(
        33,
        describe_layer(c.defNeuronReverse, count=11, window=3),
        describe_layer(c.defNeuronCausalConv, count=11, window=3, window_out=5, layers=3, step=2, activation=c.TANH),
        describe_layer(c.defNeuronLayerNorm, count=11, window=5),
        describe_layer(c.defNeuronMamba2, count=11, window=5, window_out=3, step=2),
    ),
    make_case(
        7,
        describe_layer(c.defNeuronMinMaxScale, count=7),
        describe_layer(c.defNeuronCalendarTokens, count=10, window=7),
        describe_layer(c.defNeuronInception, count=10, window=112, window_out=12, activation=c.GELU),
        describe_layer(c.defNeuronForecastHeads, count=10, window=12, window_out=3),
        describe_layer(c.defNeuronMinMaxDenorm, count=3, layers=1),
    ),
    make_case(
        17,
        describe_layer(c.defNeuronFlexProjection, count=3, window=5, window_out=12),
        describe_layer(c.defNeuronPeriodicEncoder, count=3, window=12, step=3, layers=2, batch=90),
        describe_layer(c.defNeuronPeriodicDecoder, count=4, window=12, window_out=3, step=3, layers=1, batch=90),
        describe_layer(c.defNeuronFlexResize, count=3, window=12, window_out=53, layers=2),
    ),
]
