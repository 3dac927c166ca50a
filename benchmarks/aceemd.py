"""Times ACEEMD relative to the ACEFormer encoder's training step: `python -m benchmarks.aceemd`."""

import argparse

import numpy as np

from neuronet.net import CNet
from neuronet.ops import Loss
from neuronet.training import StepExecutor
from trajectory.architectures import build_descriptions, build_settings
from trajectory.features.standard import bar_features
from trajectory.synthetic import synthetic_market


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--device")
    args, settings = parser.parse_args(), build_settings("aceformer", {"ACEEMD": True})
    features = bar_features(synthetic_market("momentum", count=settings.warm_up_bars + 10 * args.batch), settings)
    windows = features[settings.warm_up_bars + 10 * np.arange(args.batch)[:, None] - np.arange(settings.HistoryBars)]

    encoder = CNet(build_descriptions("aceformer", settings)["encoder"], args.device, seed=0)
    steps = StepExecutor(encoder.GetOpenCL(), args.batch, 1, 0, {"window": windows[0].size})
    forecast = encoder.record_forward(steps.inputs["window"])[-1]
    steps.compile_step([encoder], {"forecast": Loss(forecast, forecast.detach().apply_affine(0))})
    steps.initialize_statistics({"window": windows})
    timings = steps.plan.profile_kernels()
    aceemd_time, total_time = (
        sum(t.seconds for t in timings if name in t.kernel) * 1e6 / args.batch for name in ("ACEEMD", "")
    )
    print(f"{encoder.GetOpenCL().name}, microseconds per window:")
    print(f"ACEEMD {aceemd_time:.1f}, the rest of the training step {total_time - aceemd_time:.1f}")


if __name__ == "__main__":
    main()
