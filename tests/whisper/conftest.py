import pytest
import torch


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """For the reference models. Ours are given `Cores(1)`, and set this for themselves."""
    torch.set_num_threads(1)
