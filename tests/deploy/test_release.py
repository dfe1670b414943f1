import pytest
import yaml

from tests.deploy.tools import ROOT, output_of, tool

pytestmark = pytest.mark.deploy

WORKFLOW = ROOT / ".github/workflows/release.yml"


def test_actionlint_accepts_the_workflow():
    output_of(tool("actionlint"), WORKFLOW)


def test_every_image_is_released_for_each_platform_that_it_runs_on():
    matrix = yaml.safe_load(WORKFLOW.read_text())["jobs"]["images"]["strategy"]["matrix"]
    released = {each["image"]: each["platforms"].split(",") for each in matrix["include"]}
    assert released.keys() == {file.stem for file in ROOT.glob("deploy/*.Dockerfile")}
    for image, platforms in released.items():
        assert platforms == ["linux/amd64"] + ["linux/arm64"] * (image != "worker-gpu")
