from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from voxfleet_services.nn import cuda_graphs
from voxfleet_services.nn.cuda_graphs import (
    BatchShape,
    GraphedForward,
    batch_buckets,
    length_buckets,
    smallest_bucket,
)
from voxfleet_services.nn.loading import to_device, to_host
from voxfleet_services.runtime import Runtime

SIZES = [BatchShape(1, 4), BatchShape(2, 8)]


def running_sum(x):
    return x.cumsum(dim=1)


def captured(forward, device, **runtime):
    made = GraphedForward(forward)
    made.capture(Runtime(device, **runtime), torch.float32, {size: (size,) for size in SIZES})
    return made


def test_a_result_outlives_later_replays_and_other_sizes_run_eagerly(graphs):
    forward = captured(running_sum, graphs.device)
    inputs = [torch.randn(size, device=graphs.device) for size in [*SIZES, (3, 5), *SIZES]]
    for x, result in zip(inputs, list(map(forward, inputs)), strict=True):
        torch.testing.assert_close(result, running_sum(x))
    assert graphs.replayed == SIZES * 2
    assert len(graphs.captured) == len(SIZES)


def test_threads_get_their_own_results(graphs):
    forward = captured(running_sum, graphs.device)

    def total(value):
        x = to_device(np.full(SIZES[value % 2], value, np.float32), graphs.device)
        return to_host([forward(x)])[0][0, 3]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(total, range(200))) == list(range(0, 800, 4))


def test_a_capture_refuses_to_read_a_value(graphs, caplog):
    forward = captured(lambda x: x * x.sum().item(), graphs.device)
    ones = torch.ones(1, 4, device=graphs.device)
    if graphs.device == "cpu":  # The stand-in finds out only when it replays.
        with pytest.raises(RuntimeError, match="not permitted"):
            forward(ones)
    else:
        assert "without CUDA graphs" in caplog.text
        assert forward(ones).tolist() == [[4] * 4]


def test_one_failed_capture_leaves_every_size_eager(monkeypatch, caplog):
    recorded = []

    def record(step):
        if recorded:
            raise torch.OutOfMemoryError("CUDA out of memory.\nAdvice follows.")
        recorded.append(step)
        return pytest.fail

    monkeypatch.setattr(cuda_graphs, "recorder_for", lambda _: record)
    forward = captured(running_sum, "cpu")
    assert forward.bucket(1, 1) is None
    assert [forward(torch.ones(size))[0, -1] for size in SIZES] == [4, 8]
    [warning] = caplog.records
    assert warning.levelname == "WARNING"
    assert warning.message.endswith("could not be captured: CUDA out of memory.")


@pytest.mark.parametrize(("device", "enabled"), [("cpu", True), ("cuda", False)])
def test_nothing_is_padded_on_a_cpu_or_with_graphs_turned_off(device, enabled):
    assert captured(pytest.fail, device, cuda_graphs=enabled).bucket(1, 1) is None


@pytest.mark.parametrize("longest", [100, 750, 1500])
def test_the_buckets_are_few_and_close(longest):
    sizes = batch_buckets(length_buckets(longest))
    assert len(sizes) <= 64
    for positions in range(64, longest + 1, 7):
        bucket = smallest_bucket(BatchShape(2, positions), sizes)
        assert bucket.rows == 2
        assert positions <= bucket.positions < 1.5 * positions
    assert smallest_bucket(BatchShape(17, 1), sizes) is None
