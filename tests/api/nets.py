"""Small nets that the tests share, so that few kernels are built."""

import numpy as np

from neuronet import TANH, CNet, defNeuronBaseOCL, defNeuronBatchNormWithNoise, defNeuronRelativeCrossAttention
from tests.layers.checker import describe_layer


def describe_dense(count, **fields):
    return describe_layer(defNeuronBaseOCL, count=count, **fields)


PLAIN = [describe_dense(4), describe_dense(6, activation=TANH), describe_dense(4)]
NOISY = [
    describe_dense(4),
    describe_layer(defNeuronBatchNormWithNoise, count=4, batch=50),
    describe_dense(4, activation=TANH),
]
CROSS = [
    describe_dense(4),
    describe_layer(defNeuronRelativeCrossAttention, units=[1, 2], windows=[4, 2], window_out=2, step=1),
]
X, Y = np.random.default_rng(0).normal(size=(2, 5, 4))


def create_fed_net(descriptions=PLAIN, x=X, second=None, seed=0):
    net = CNet(descriptions, seed=seed)
    net.feedForward(x, 1, False, second)
    return net


def train_steps(net, step_count=1):
    for _ in range(step_count):
        net.feedForward(X, 1, False)
        net.backProp(Y)
    return net


def find_changed_arrays(before, net):
    """Return the names of the arrays that differ from `before`."""
    return {name for name, array in net.weights().items() if not np.array_equal(array, before[name])}
