"""The public names of `neuronet`."""

from neuronet import ops as ops
from neuronet.buffer import CBufferFloat as CBufferFloat
from neuronet.constants import *  # noqa: F403
from neuronet.description import CArrayObj as CArrayObj
from neuronet.description import CLayerDescription as CLayerDescription
from neuronet.engine.device import get_device as get_device
from neuronet.engine.device import list_devices as list_devices
from neuronet.engine.kernels import register_kernels as register_kernels
from neuronet.engine.recurrent import RecurrentState as RecurrentState
from neuronet.engine.tensor import Tensor as Tensor
from neuronet.engine.weights import Module as Module
from neuronet.engine.weights import Parameter as Parameter
from neuronet.errors import NeuroNetError as NeuroNetError
from neuronet.layers.base import CNeuronBaseOCL as CNeuronBaseOCL
from neuronet.layers.neuron import REGISTRY as _REGISTRY
from neuronet.layers.neuron import register as register
from neuronet.layers.neuron import second_input as second_input
from neuronet.net import CNet as CNet

globals().update({layer.__name__: layer for layer in _REGISTRY.values()})
