"""`neuronet devices`: list the OpenCL devices, and run a self-test on each."""

import argparse

import numpy as np

from experts.commands.flags import print_next_command
from neuronet.constants import TANH, defNeuronBaseOCL
from neuronet.description import CLayerDescription
from neuronet.engine.device import Device, get_device, list_devices
from neuronet.engine.runtime import get_install_hint
from neuronet.errors import DeviceError, NeuroNetError
from neuronet.net import CNet


def run_self_test(device: Device) -> str:
    """Build and run a dense layer, and compare it with NumPy."""
    x = np.random.default_rng(0).normal(size=(37, 19))
    try:
        layers = [CLayerDescription(defNeuronBaseOCL, count, activation=TANH) for count in (19, 23)]
        net = CNet(layers, device, seed=0)
        weights = net.weights()["1"]
        error = np.abs(net.predict(x) - np.tanh(x @ weights[:, :-1].T + weights[:, -1])).max()
    except DeviceError as device_error:
        return f"FAILED: {device_error}"
    return "passed" if error < 1e-4 else f"FAILED: maximum error {error:.2g}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command has no arguments."""


def execute_command(args: argparse.Namespace) -> None:
    default, results = get_device(), {device: run_self_test(device) for device in list_devices()}
    for device, result in results.items():
        kind = f"{'GPU' if device.is_gpu else 'CPU'}, {device.compute_unit_count} units, {device.memory_bytes >> 30} GB"
        print(f"{device.spec}  {device.name}: {kind}; self-test {result}{' (default)' * (device is default)}")
    if results[default] != "passed":
        raise NeuroNetError(f"the default device does not work: choose another with --device; {get_install_hint()}")
    if any(device.is_integrated_gpu for device in results) and not default.is_gpu:
        print("An integrated GPU takes minutes to build kernels, so it is used only with --device gpu.")
    elif not default.is_gpu:
        print("No GPU is in use. If there is one, install its vendor's driver, which includes OpenCL.")
    print_next_command("demo")
