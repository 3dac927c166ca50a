"""A real language model at a small size: twenty examples teach it the reply format."""

import os
import re
import shutil
import socket
import subprocess
import time

import numpy as np
import pytest

from neuronet.errors import NeuroNetError
from tests.seal.helpers import FORWARD_BOUNDARY, run_seal
from trajectory.seal.adapter_metadata import AdapterMetadata
from trajectory.seal.dataset import load_dataset
from trajectory.seal.prompts import DIRECTION_PREFIXES
from trajectory.seal.scorer import LlmScorer

torch, peft, transformers, ollama = (
    pytest.importorskip(name, reason="the extra [llm] is not installed")
    for name in ("torch", "peft", "transformers", "ollama")
)

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL = """[seal]
FINETUNE_SAMPLES = 24
FINETUNE_EPOCHS = 1
FINETUNE_BATCH = 1
FINETUNE_ACCUMULATION = 1
FINETUNE_RATE = 2e-3
EVAL_SAMPLES = 2
"""


@pytest.fixture(scope="module")
def adapter_directory(bar_files, tmp_path_factory):
    directory = tmp_path_factory.mktemp("llm")
    (directory / "small.toml").write_text(SMALL)
    flags = "--dataset", directory / "dataset.jsonl", "--config", directory / "small.toml"
    assert run_seal("dataset", "--bars", *bar_files, "--to", FORWARD_BOUNDARY, *flags) == 0
    assert run_seal("finetune", "--base", BASE, "--llm", directory / "adapter", *flags) == 0
    return directory / "adapter"


@pytest.fixture(scope="module")
def examples(adapter_directory):
    return load_dataset(adapter_directory.parent / "dataset.jsonl")[-4:]


@pytest.fixture(scope="module")
def scorer(adapter_directory):
    return LlmScorer(adapter_directory)


@pytest.fixture
def server(tmp_path):
    """An Ollama server of the test's own, on a free loopback port and with an empty store."""
    if not shutil.which("ollama"):
        pytest.skip("ollama is not on PATH")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    directories = dict.fromkeys(("HOME", "USERPROFILE", "OLLAMA_MODELS"), str(tmp_path))
    environment = os.environ | directories | {"OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    with subprocess.Popen(["ollama", "serve"], env=environment) as process:
        try:
            for _ in range(600):
                try:
                    with ollama.Client(address) as client:
                        client.list()
                    break
                except ConnectionError:
                    assert process.poll() is None, "ollama serve has exited"
                    time.sleep(0.1)
            yield address, process
        finally:
            process.terminate()


def test_finetuning_changes_the_weights_and_lowers_perplexity(adapter_directory, scorer):
    metadata = AdapterMetadata.load(adapter_directory)
    assert metadata.tuned_metrics.perplexity < 0.5 * metadata.base_metrics.perplexity
    assert metadata.tuned_metrics.parse_rate > metadata.base_metrics.parse_rate and metadata.weight_change > 1e-3
    base, tuned = transformers.AutoModelForCausalLM.from_pretrained(BASE).float(), scorer.backend.model.cpu().float()
    changed = {name for name, weight in tuned.named_parameters() if not weight.equal(base.get_parameter(name))}
    assert changed == {name for name, _ in base.named_parameters() if "proj" in name}


def test_a_batched_score_is_that_of_a_plain_forward_pass(scorer, examples):
    language_model, prompts = scorer.backend, [example.prompt for example in examples]
    for prompt, score in zip(prompts, scorer.compute_scores(prompts), strict=True):
        up, down = (
            language_model.tokenizer(language_model.template(prompt) + text).input_ids for text in DIRECTION_PREFIXES
        )
        label_index = len(os.path.commonprefix([up, down]))
        with torch.no_grad():
            logits = language_model.model(torch.tensor([up[:label_index]], device=language_model.model.device)).logits[
                0, -1
            ]
        rounding = 200 * torch.finfo(logits.dtype).eps + 1e-3
        assert score == pytest.approx((logits[up[label_index]] - logits[down[label_index]]).item(), abs=rounding)


def test_the_llm_alone_trades_and_a_second_test_needs_no_model(adapter_directory, bar_files, tmp_path):
    (tmp_path / "c.toml").write_text("[seal]\nMIN_PROB = 0\n")
    copy = shutil.copytree(adapter_directory, tmp_path / "copy")
    arguments = (
        "test",
        "--bars",
        *bar_files,
        "--from",
        FORWARD_BOUNDARY,
        "--to",
        f"{FORWARD_BOUNDARY}T03:00",
        "--config",
        tmp_path / "c.toml",
    )
    assert run_seal(*arguments, "--llm", copy, "--report", tmp_path / "first") == 0
    (copy / "adapter_model.safetensors").unlink()
    assert run_seal(*arguments, "--llm", copy, "--report", tmp_path / "second") == 0
    first, second = ((tmp_path / name / "trades.csv").read_text() for name in ("first", "second"))
    assert first == second and "EURUSD" in first and "GBPUSD" in first


def test_a_model_is_not_overwritten_and_a_missing_base_is_explained(adapter_directory, tmp_path, capsys):
    arguments = "finetune", "--dataset", adapter_directory.parent / "dataset.jsonl", "--base", tmp_path
    assert run_seal(*arguments, "--llm", adapter_directory) == 2 and "not empty" in capsys.readouterr().err
    assert run_seal(*arguments, "--llm", tmp_path / "new") == 2 and "gated" in capsys.readouterr().err


def test_ollama_serves_the_same_model(server, adapter_directory, scorer, examples):
    # Ollama splits " -" in two where this model's tokenizer does not, which would hide other differences.
    (address, process), prompts = server, [re.sub(" [+-]", " ", example.prompt) for example in examples]
    served = LlmScorer(adapter_directory, address, timeout=300)
    assert served.compute_scores(prompts) == pytest.approx(scorer.compute_scores(prompts), abs=0.02)
    with ollama.Client(address, timeout=0.001) as served.backend.client:
        assert np.isnan(served.compute_scores(["a reply that is late"])).all()
    process.terminate()
    process.wait()
    with pytest.raises(NeuroNetError, match="ollama serve"):
        LlmScorer(adapter_directory, address).compute_scores(["a server that has stopped"])
