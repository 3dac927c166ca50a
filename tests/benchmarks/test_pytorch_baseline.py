import numpy as np
import pytest

from trajectory.agent.metadata import TrainingRun
from trajectory.agent.model import Agent
from trajectory.learning.actor_critic.offline import OfflineTrainer

torch = pytest.importorskip("torch")

from benchmarks.equivalence import compute_differences, write_model  # noqa: E402
from benchmarks.pytorch_baseline.agent import BaselineAgent, draw_sample_pool  # noqa: E402
from benchmarks.rows import ModelSpec, build_dataset  # noqa: E402
from benchmarks.tables import TOLERANCE  # noqa: E402


@pytest.fixture(autouse=True)
def use_one_thread():
    """PyTorch's threads synchronise so often that other tests' processes slow them twentyfold."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture(scope="module")
def agent_and_baseline(tmp_path_factory):
    path = tmp_path_factory.mktemp("baseline") / "agent"
    agent = write_model(ModelSpec("lightgts"), path, None)
    return agent, BaselineAgent(agent, "cpu")


def test_outputs_match_baseline(agent_and_baseline):
    differences = compute_differences(*agent_and_baseline)
    assert set(differences) >= {"encoder", "frc0", "frc1", "frc2", "actor", "director", "critic", "rollout"}
    assert max(differences.values()) < TOLERANCE


def test_error_in_one_net_is_detected(agent_and_baseline):
    agent, baseline = agent_and_baseline
    weights = baseline.get_net("critic").layers[1].blocks[0].cross.value.w.detach()
    weights.neg_()
    differences = compute_differences(agent, baseline)
    weights.neg_()
    assert {name for name, difference in differences.items() if difference >= TOLERANCE} == {"critic"}


def test_study_losses_match_baseline(trained_agent_file):
    """Both sides use the same samples; the tolerance covers only their independent noise."""
    agent = Agent.load(trained_agent_file)
    baseline = BaselineAgent(agent, "cpu")
    dataset, batch, count = build_dataset(agent), agent.metadata.training_run.batch_size, 512
    steps = OfflineTrainer(agent, dataset, TrainingRun(0, batch, 1)).steps
    steps.run_steps(0, {name: v[:count] for name, v in draw_sample_pool(agent, dataset).items()}, 0.0)
    with torch.no_grad():
        baseline_losses = [
            baseline.compute_losses(sample_indices)[1] for sample_indices in torch.arange(count).split(batch)
        ]
    means = {name: np.mean([losses[name] for losses in baseline_losses]) for name in baseline_losses[0]}
    actual = steps.read_losses()
    assert {name: actual[name] for name in means} == pytest.approx(means, rel=0.02, abs=0.005)
