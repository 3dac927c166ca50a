"""Times neuronet and PyTorch on equal workloads, and times whole commands. docs/speed.md gives the method."""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks import commands
from benchmarks.article_nets import ARTICLE_MODELS
from benchmarks.rows import OTHER_SIZES, WORKLOADS, BenchmarkRow, ModelSpec, get_default_batch_sizes
from benchmarks.scheduler import BenchmarkJob, BenchmarkResult, run_jobs
from benchmarks.tables import (
    API,
    CHECK,
    COMMAND,
    MODES,
    PEAK,
    PROFILE,
    DeviceResults,
    format_duration,
    format_tables,
    list_failures,
)
from neuronet.engine.device import Device, get_device
from neuronet.errors import NeuroNetError
from trajectory.architectures import ARCHITECTURES

PARTS = *WORKLOADS, "training", "kernels", "api", "commands", "growth"
Jobs = dict[tuple[str, str], BenchmarkJob]  # by label and side
Measurements = Iterator[tuple[str, str, BenchmarkResult]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add_argument = parser.add_argument
    add_argument(
        "--only", nargs="*", choices=PARTS, default=PARTS, help="default: all; with none, print the stored results"
    )
    add_argument("--check", action="store_true", help="only check that both sides compute the same outputs")
    add_argument("--arch", nargs="+", choices=ARCHITECTURES, default=ARCHITECTURES)
    add_argument("--nets", nargs="+", choices=ARTICLE_MODELS, default=ARTICLE_MODELS, help="for the part `training`")
    add_argument("--batch", nargs="+", type=int, metavar="N", help="default: depends on the device")
    add_argument(
        "--sizes", nargs="*", metavar="NAME=N", help=f"LightGTS at other sizes; alone: {' '.join(OTHER_SIZES)}"
    )
    add_argument("--side", choices=["ours", "peer"], help="time only neuronet (ours) or PyTorch (peer)")
    add_argument(
        "--modes", nargs="+", choices=MODES, help="PyTorch's modes; default: all, but on a GPU only the compiled ones"
    )
    add_argument("--device", help="an OpenCL device; with a GPU PyTorch uses CUDA")
    add_argument("--seconds", type=float, default=3, help="time spent on each side of a row (default: 3)")
    add_argument(
        "--together", type=int, metavar="N", help="processes that set up concurrently (default: 4, or on a GPU all)"
    )
    add_argument("--setup-limit", type=float, default=900, metavar="SECONDS", help="timeout of a process's setup")
    add_argument(
        "--results",
        type=Path,
        default=Path("build", "speed.json"),
        help="file that results are appended to (default: build/speed.json)",
    )
    return parser.parse_args()


def select_models(args: argparse.Namespace) -> list[ModelSpec]:
    if args.sizes is None:
        return [ModelSpec(arch) for arch in args.arch]
    return [ModelSpec("lightgts", changes) for changes in args.sizes or OTHER_SIZES]


def select_modes(args: argparse.Namespace, device: Device) -> Sequence[str]:
    modes: Sequence[str] = args.modes or (MODES[1:] if device.is_gpu else MODES)
    return modes


def get_torch_device(device: Device) -> str:
    return "cuda" if device.is_gpu else "cpu"


def create_row_jobs(args: argparse.Namespace, device: Device, model: ModelSpec, path: Path) -> Jobs:
    """The first of `args.arch` gets every workload, and the others only the Study step."""
    jobs: Jobs = {}
    for workload in WORKLOADS if model.arch == args.arch[0] else WORKLOADS[:1]:
        batch_sizes = (
            args.batch
            if args.batch and workload != "decision"
            else get_default_batch_sizes(model, workload, device.is_gpu)
        )
        modes = select_modes(args, device)
        for row in (BenchmarkRow(model, workload, batch) for batch in batch_sizes):
            neuronet_arguments, baseline_arguments = (
                (row, path, device.spec, args.seconds),
                (row, path, device.spec, get_torch_device(device)),
            )
            if workload in args.only and args.side != "peer":
                jobs[str(row), "ours"] = BenchmarkJob(
                    "benchmarks.neuronet_timing:prepare_measurement", neuronet_arguments
                )
            for mode in modes if workload in args.only and args.side != "ours" else ():
                if (workload, mode) != ("study", "freeze"):
                    jobs[str(row), mode] = BenchmarkJob(
                        "benchmarks.pytorch_baseline.timing:prepare_measurement",
                        (*baseline_arguments, args.seconds, mode),
                    )
            is_profiled = model == select_models(args)[0] and row.batch == batch_sizes[-1] and workload != "encoder"
            if "kernels" in args.only and args.side != "peer" and is_profiled:
                jobs[str(row), PROFILE] = BenchmarkJob(
                    "benchmarks.neuronet_timing:prepare_profile", neuronet_arguments[:3]
                )
    return jobs


def create_article_jobs(args: argparse.Namespace, device: Device, model: ModelSpec) -> Jobs:
    jobs: Jobs = {}
    modes = [mode for mode in select_modes(args, device) if mode != "freeze" and args.side != "ours"]
    for batch in args.batch or get_default_batch_sizes(model, "training", device.is_gpu):
        row = BenchmarkRow(model, "training", batch)
        if args.side != "peer":
            jobs[str(row), "ours"] = BenchmarkJob(
                "benchmarks.article_nets:prepare_measurement", (row.get_metadata(), device.spec, args.seconds)
            )
        for mode in modes:
            arguments = row.get_metadata(), device.spec, get_torch_device(device), args.seconds, mode
            jobs[str(row), mode] = BenchmarkJob("benchmarks.article_baseline:prepare_measurement", arguments)
    return jobs


def run_benchmarks(args: argparse.Namespace, device: Device, directory: Path) -> Measurements:
    def run_job_group(jobs: Jobs) -> Measurements:
        concurrency = args.together or (len(jobs) + 1 if device.is_gpu else 4)
        for (label, side), result in zip(
            jobs, run_jobs(list(jobs.values()), concurrency, args.setup_limit), strict=True
        ):
            yield label, side, result

    needs_models = {*WORKLOADS, "kernels", "api"} & set(args.only)
    paths = {model: directory / f"model{i}" for i, model in enumerate(select_models(args)) if needs_models}
    article_models = [ModelSpec(name) for name in args.nets if "training" in args.only and args.sizes is None]
    checks: Jobs = {}
    for model, path in paths.items():
        checks[str(model), CHECK] = BenchmarkJob(
            "benchmarks.equivalence:prepare_measurement", (model, path, device.spec)
        )
    for model in article_models:
        arguments = model.arch, device.spec, get_torch_device(device)
        checks[str(model), CHECK] = BenchmarkJob("benchmarks.article_baseline:prepare_check", arguments)
    yield from run_job_group(checks)
    if args.check:
        return
    jobs: Jobs = {}
    if args.side != "peer" and {*WORKLOADS, "training"} & set(args.only):
        jobs[PEAK, PEAK] = BenchmarkJob("benchmarks.peak:prepare_measurement", (device.spec, 1))
    for model, path in paths.items():
        jobs |= create_row_jobs(args, device, model, path) if path.exists() else {}
    for model in article_models:
        jobs |= create_article_jobs(args, device, model)
    if args.side != "peer" and "api" in args.only and (default_model_path := paths.get(ModelSpec("lightgts"))):
        jobs[API, API] = BenchmarkJob("benchmarks.api:prepare_measurement", (default_model_path, device.spec, 0.5))
    yield from run_job_group(jobs)
    if args.side != "peer" and args.sizes is None:
        selected_commands = commands.list_default_commands(device.is_gpu) * (
            "commands" in args.only
        ) + commands.list_scaling_commands() * ("growth" in args.only)
        yield from (
            (label, COMMAND, result)
            for label, result in commands.run_commands(selected_commands, directory, device.spec)
        )


def store_results(
    measurements: Iterable[tuple[str, str, BenchmarkResult]], path: Path, device: str
) -> tuple[dict[str, DeviceResults], DeviceResults]:
    """Append each result to `path` when it arrives. Return the file's results by device, and the new results."""
    stored_results: dict[str, DeviceResults] = json.loads(path.read_text()) if path.exists() else {}
    results, new_results = stored_results.setdefault(device, {}), DeviceResults()
    path.parent.mkdir(parents=True, exist_ok=True)
    for label, side, result in measurements:
        results.setdefault(label, {})[side] = new_results.setdefault(label, {})[side] = result
        path.write_text(json.dumps(stored_results, indent=1))
        summary = result.get("error") or (format_duration(result["seconds"]) if "seconds" in result else "done")
        print(f"{label} ({side}): {summary}", file=sys.stderr, flush=True)
    return stored_results, new_results


def main() -> int:
    """Return exit status 1 if a job failed or the two sides' outputs differ."""
    args = parse_arguments()
    try:
        device = get_device(args.device)
    except NeuroNetError as error:
        print(error, file=sys.stderr)
        return 2
    with tempfile.TemporaryDirectory() as directory:
        stored_results, new_results = store_results(
            run_benchmarks(args, device, Path(directory)), args.results, device.name
        )
    for name, results in ({device.name: new_results} if args.check else stored_results).items():
        print(f"{name}\n\n{format_tables(results)}")
    return int(bool(list_failures(new_results)))


if __name__ == "__main__":
    sys.exit(main())
