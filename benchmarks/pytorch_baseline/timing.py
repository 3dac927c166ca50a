"""The PyTorch side of each row, in strict float32. On a GPU every mode is replayed as one CUDA graph."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch._inductor import config as inductor

from benchmarks.pytorch_baseline.agent import POOL_SIZE, BaselineAgent
from benchmarks.pytorch_baseline.library_recurrent import clear_states
from benchmarks.rows import BenchmarkRow, get_last_window
from benchmarks.scheduler import BenchmarkResult, Measurement, measure_calls
from trajectory.agent.model import Agent

COMPILE_THREADS = 8  # several processes may be compiling at once
Call = Callable[[], Tensor]
Compiler = Callable[[Callable[..., Tensor]], Callable[..., Tensor]]


def enable_strict_float32() -> None:
    """Call this before any PyTorch work: threads inherit the denormal mode from the thread that starts them."""
    torch.set_flush_denormal(True)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)


def _capture_cuda_graph(module: nn.Module, call: Call) -> Call:
    if not next(module.parameters()).is_cuda:
        return call
    cuda: Any = torch.cuda
    stream, graph = cuda.Stream(), cuda.CUDAGraph()
    stream.wait_stream(cuda.current_stream())
    with cuda.stream(stream):
        for _ in range(3):
            call()
    cuda.synchronize()
    with cuda.graph(graph):
        result = call()

    def replay_graph() -> Tensor:
        graph.replay()
        return result

    return replay_graph


def create_compiler(mode: str) -> Compiler:
    """The mode "freeze" compiles with the weights as constants, which only inference allows."""
    inductor.freezing = mode == "freeze"
    inductor.compile_threads = min(COMPILE_THREADS, torch.get_num_threads())
    return lambda function: function if mode == "eager" else torch.compile(function, fullgraph=True, dynamic=False)


def create_training_call(nets: nn.ModuleDict, compute_loss: Call) -> Call:
    """Return one step: the backward pass, gradient clipping per net, and Adam."""
    parameter_groups = [list(net.parameters()) for net in nets.values()]
    adam = torch.optim.Adam(nets.parameters(), 3e-4, fused=True, capturable=parameter_groups[0][0].is_cuda)

    def run_step() -> Tensor:
        adam.zero_grad()
        loss = compute_loss()
        torch.autograd.backward(loss)
        for parameters in parameter_groups:
            torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        adam.step()
        return loss.detach()

    return _capture_cuda_graph(nets, run_step)


def _create_study_call(baseline: BaselineAgent, batch: int, compile_function: Compiler) -> Call:
    compute_loss = compile_function(lambda sample_indices: baseline.compute_losses(sample_indices)[0])
    device = baseline.features.device
    return create_training_call(baseline.nets, lambda: compute_loss(torch.randint(POOL_SIZE, (batch,), device=device)))


def _create_encoder_call(baseline: BaselineAgent, batch: int, compile_function: Compiler) -> Call:
    encode = compile_function(lambda row: baseline.encode_window(*baseline.gather_window(row)))
    rows = baseline.agent.warm_up_bars + torch.arange(batch, device=baseline.features.device)
    return _capture_cuda_graph(baseline, lambda: encode(rows))


def _create_decision_call(baseline: BaselineAgent, batch: int, compile_function: Compiler) -> Call:
    account, window, times = get_last_window(baseline.agent)
    host_inputs = [torch.tensor(np.append(account, window))[None], torch.tensor(times.astype(np.int64))[None]]
    device_inputs, size = [values.to(baseline.features.device) for values in host_inputs], len(account)
    compute_action = compile_function(
        lambda values, times: baseline.compute_action(values[:, :size], values[:, size:], times)
    )
    run = _capture_cuda_graph(baseline, lambda: compute_action(*device_inputs))
    if not baseline.features.is_cuda:
        return run
    host_inputs = [values.pin_memory() for values in host_inputs]

    def run_from_host() -> Tensor:
        for destination, source in zip(device_inputs, host_inputs, strict=True):
            destination.copy_(source, non_blocking=True)
        return run().cpu()

    return run_from_host


WORKLOAD_FACTORIES = {"study": _create_study_call, "encoder": _create_encoder_call, "decision": _create_decision_call}


def create_measurement(
    metadata: BenchmarkResult, call: Call, device: str, seconds: float, gradient_mode: Any = torch.enable_grad
) -> Measurement:
    """Warm `call` up, and return the function that times it."""
    synchronize: Callable[[], None] = torch.cuda.synchronize if device == "cuda" else lambda: None
    with gradient_mode():
        call()
    synchronize()

    def run_measurement() -> BenchmarkResult:
        with gradient_mode():
            timing = measure_calls(call, synchronize, seconds)
            if not call().isfinite().all():
                raise ArithmeticError("the baseline's result is not finite")
        return metadata | timing | {"torch": str(torch.__version__), "threads": torch.get_num_threads()}

    return run_measurement


def prepare_measurement(
    row: BenchmarkRow, path: Path, opencl_device: str, device: str, seconds: float, mode: str
) -> Measurement:
    enable_strict_float32()
    baseline, is_training = BaselineAgent(Agent.load(path, opencl_device), device), row.workload == "study"
    clear_states(baseline.train(is_training), row.batch)
    gradient_mode: Any = (
        torch.enable_grad if is_training else torch.inference_mode if mode == "eager" else torch.no_grad
    )
    with gradient_mode():
        call = WORKLOAD_FACTORIES[row.workload](baseline, row.batch, create_compiler(mode))
    return create_measurement(row.get_metadata(), call, device, seconds, gradient_mode)
