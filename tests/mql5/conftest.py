import pytest

from tests.mql5.compiler import compile_expert
from tests.mql5.host import ExpertHost
from tests.mql5.scripted import ACTIONS, BARS, TERMS, create_model, write_scripted_expert


@pytest.fixture(autouse=True)
def fail_on_sanitizer_report(capfd):
    yield
    assert "runtime error" not in (errors := capfd.readouterr().err), errors


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return compile_expert(write_scripted_expert(tmp_path_factory.mktemp("expert"))[0])


@pytest.fixture
def create_host(library, tmp_path):
    def create(terms=TERMS, bars=BARS, actions=ACTIONS, **options):
        return ExpertHost(library, tmp_path, bars, terms, model=create_model(actions), **options)

    return create
