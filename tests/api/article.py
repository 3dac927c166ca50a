"""LightGTS's nets, written as an article's CreateDescriptions writes them: one field a line, with MQL5's names."""

import neuronet as nn
from neuronet import ADAM, SIGMOID, TANH, CArrayObj, CLayerDescription, SoftPlus

HistoryBars, BarDescr, AccountDescr, NActions = 120, 9, 13, 6
NSkills, EmbeddingSize, Segments, LatentCount, NExperts, TopK = 8, 8, 12, 64, 12, 2
BatchSize = 1e4


def add_description(net, type):
    descr = CLayerDescription()
    descr.type = type
    descr.batch = BatchSize
    descr.activation = None
    descr.optimization = ADAM
    if not net.Add(descr):
        raise AssertionError
    return descr


def describe_encoder():
    net = CArrayObj()
    descr = add_description(net, nn.defNeuronBaseOCL)
    prev_count = descr.count = HistoryBars * BarDescr

    descr = add_description(net, nn.defNeuronBatchNormWithNoise)
    descr.count = prev_count

    descr = add_description(net, nn.defNeuronConcatDiff)
    prev_count = descr.count = HistoryBars
    descr.layers = BarDescr
    descr.step = 1

    descr = add_description(net, nn.defMamba4CastEmbeding)
    descr.count = prev_count
    descr.window = 2 * BarDescr
    prev_out = descr.window_out = NSkills
    descr.windows = [3600, 86400]

    descr = add_description(net, nn.defNeuronTransposeOCL)
    descr.count = prev_count
    descr.window = prev_out

    descr = add_description(net, nn.defNeuronAdaptConv)
    descr.count = Segments
    descr.window = 2 * prev_count / Segments  # 20.0 in Python, and 20 in MQL5
    prev_var = descr.variables = prev_out
    prev_out = descr.window_out = EmbeddingSize

    descr = add_description(net, nn.defNeuronRoPE)
    descr.count = Segments
    descr.window = prev_out
    descr.variables = prev_var

    descr = add_description(net, nn.defNeuronTransposeRCDOCL)
    descr.count = prev_var
    descr.window = Segments
    descr.step = prev_out

    descr = add_description(net, nn.defNeuronComplexMLMHAttentionOCL)
    descr.count = Segments
    descr.window = prev_out / 2 * prev_var
    descr.window_out = descr.window / 4
    descr.layers = 3
    descr.step = 4

    descr = add_description(net, nn.defNeuronTimeMoEAttention)
    descr.windows = [prev_out, prev_out, 8, TopK]
    descr.units = [prev_var, prev_var * Segments, NExperts]
    descr.window_out = EmbeddingSize
    descr.layers = 3
    descr.step = 4
    return net


def describe_trunk(inputs):
    net = CArrayObj()
    add_description(net, nn.defNeuronBaseOCL).count = inputs
    add_description(net, nn.defNeuronBatchNormOCL).count = inputs

    descr = add_description(net, nn.defNeuronCrossDMHAttention)
    descr.windows = [inputs, EmbeddingSize]
    descr.units = [1, NSkills]
    descr.step = 4
    descr.layers = 2
    descr.window_out = 8

    for activation in TANH, SoftPlus:
        descr = add_description(net, nn.defNeuronBaseOCL)
        descr.count = LatentCount
        descr.activation = activation
    return net


def describe_actor():
    net = describe_trunk(AccountDescr)
    add_description(net, nn.defNeuronBaseOCL).count = 2 * NActions
    add_description(net, nn.defNeuronVAEOCL).count = NActions

    descr = add_description(net, nn.defNeuronConvOCL)
    descr.count = NActions / 3
    descr.window = descr.step = descr.window_out = 3
    descr.activation = SIGMOID
    return net


def describe_critic():
    net = describe_trunk(NActions)
    add_description(net, nn.defNeuronBaseOCL).count = 1
    return net
