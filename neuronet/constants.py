"""The original's enumerations and layer type ids."""

from enum import IntEnum


class ENUM_ACTIVATION(IntEnum):
    """A description also accepts Python's None for NONE, whose MQL5 name is None."""

    NONE = -1
    TANH = 0
    SIGMOID = 1
    LReLU = 2
    SoftPlus = 3
    GELU = 4
    MinusSoftPlus = 5
    ELU = 6


class ENUM_OPTIMIZATION(IntEnum):
    """LS and ADAM_MINI exist so that they can be rejected by name."""

    SGD = 0
    ADAM = 1
    LS = 2
    ADAM_MINI = 3


NONE, TANH, SIGMOID, LReLU, SoftPlus, GELU, MinusSoftPlus, ELU = ENUM_ACTIVATION
SGD, ADAM, LS, ADAM_MINI = ENUM_OPTIMIZATION

defNeuron = 0x7784
defNeuronBaseOCL = 0x7883
defNeuronConvOCL = 0x7885
defNeuronProofOCL = 0x7886
defNeuronMLMHAttentionOCL = 0x7889
defNeuronDropoutOCL = 0x7890
defNeuronBatchNormOCL = 0x7891
defNeuronVAEOCL = 0x7892
defNeuronLSTMOCL = 0x7893
defNeuronSoftMaxOCL = 0x7894
defNeuronFQF = 0x7895
defNeuronMLMHSparseAttentionOCL = 0x7896
defNeuronMultiModels = 0x7897
defNeuronConcatenate = 0x7898
defNeuronSoftActorCritic = 0x7899
defNeuronEmbeddingOCL = 0x7900
defNeuronPEOCL = 0x7901
defNeuronTransposeOCL = 0x7902
defNeuronMH2AttentionOCL = 0x7903
defNeuronCGConvOCL = 0x7904
defNeuronCrossAttenOCL = 0x7909
defResidualConv = 0x7911
defNeuronNODEOCL = 0x7915
defNeuronConformerOCL = 0x7916
defNeuronRevInDenormOCL = 0x7917
defNeuronLearnabledPE = 0x7919
defNeuronPatchingOCL = 0x7921
defNeuronTiDEOCL = 0x7922
defNeuronFEDW = 0x7924
defNeuronFreDFOCL = 0x7926
defNeuronComplexMLMHAttentionOCL = 0x7927
defNeuronMLCrossAttentionMLKV = 0x7931
defNeuronTransposeRCDOCL = 0x7950
defNeuronRelativeSelfAttention = 0x7967
defNeuronRMAT = 0x7968
defNeuronRelativeCrossAttention = 0x7973
defNeuronBatchNormWithNoise = 0x7978
defNeuronBaseSAMOCL = 0x7983
defNeuronConvSAMOCL = 0x7984
defNeuronMHConvOCL = 0x7997
defNeuronMHFeedForward = 0x7998
defNeuronDMHAttention = 0x7999
defNeuronCrossDMHAttention = 0x8000
defNeuron2DSSMOCL = 0x8026
defNeuronChimera = 0x8027
defNeuronMHProbAttention = 0x8044
defNeuronTSPositionEncoder = 0x8045
defMamba4CastEmbeding = 0x8046
defNeuronMultiWindowsConvWPadOCL = 0x8047
defNeuronConcatDiff = 0x8048
defNeuronSwiGLUOCL = 0x8053
defNeuronTimeMoESparseExperts = 0x8055
defNeuronTimeMoEAttention = 0x8056
defNeuronAdaptConv = 0x8057
defNeuronRoPE = 0x8058
defNeuronACEEMD = 0x9000

# Layers that the articles describe and the original omits.
defNeuronReverse = 0x9100
defNeuronLayerNorm = 0x9101
defNeuronCausalConv = 0x9102
defNeuronInception = 0x9103
defNeuronMamba2 = 0x9104
defNeuronMinMaxScale = 0x9105
defNeuronMinMaxDenorm = 0x9106
defNeuronCalendarTokens = 0x9107
defNeuronForecastHeads = 0x9108
defNeuronFlexProjection = 0x9109
defNeuronFlexResize = 0x910A
defNeuronPeriodicEncoder = 0x910B
defNeuronPeriodicDecoder = 0x910C
