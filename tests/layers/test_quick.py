"""Run this after any change to a kernel: LightGTS's encoder and Actor at full size, forward and backward."""

import pytest

from tests.api import article
from tests.layers.checker import LayerCase, check_pass


@pytest.mark.parametrize("batch", [17, 1], ids=["batch", "single"])
@pytest.mark.parametrize("describe", [article.describe_encoder, article.describe_actor])
def test_full_size(describe, batch):
    case = LayerCase([description.copy_validated() for description in describe()])
    check_pass(case, case.build_net(), batch, train=True)
