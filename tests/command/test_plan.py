import pytest

from voxfleet.supervisor.plan import check_fit, gpu_shares
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.errors import SetupError


def shares_of(**settings):
    return gpu_shares(load_settings(**settings), lambda device: device)


@pytest.mark.parametrize(("profile", "card_gb"), [("gpu", 22.0), ("gpu-large", 44.4)])
def test_a_profile_fits_the_smallest_card_of_its_class_and_no_smaller_class(profile, card_gb):
    shares = shares_of(profile=profile)["cuda:0"]
    assert all(shares.values())
    check_fit("cuda:0", shares, card_gb)
    with pytest.raises(SetupError, match=r"cuda:0 has 16.0 GiB, but .* moss decoder"):
        check_fit("cuda:0", shares, 16)


def test_replicas_and_tensor_parallelism_are_counted():
    chat = {"device": "cuda:1", "tensor_parallel": 2, "replicas": 3}
    shares = shares_of(profile="gpu", models={"chat": chat})
    assert [*shares["cuda:1"].values(), *shares["cuda:2"].values()] == [30, 30]
