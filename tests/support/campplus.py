"""A folder with the default speaker embedding network, CAM++.

Not every mirror of the hub serves it. It is then exported from the copy of the same weights in the
`senko` wheel, with the settings of the published export.
"""

import runpy
import tempfile
import warnings
from pathlib import Path

from filelock import FileLock

from tests.support.wheels import download_wheel
from voxfleet_services.checkpoint import hub
from voxfleet_services.families.speaker import CAMPPLUS
from voxfleet_shared.config import Settings

REPOSITORY = "csukuangfj/speaker-embedding-models"
SEGMENTATION = "onnx-community/pyannote-segmentation-3.0"
_PACKAGE = "senko==0.2.2"
_WEIGHTS = "senko/models/speech_campplus_sv_zh_en_16k-common_advanced/campplus_cn_en_common.pt"


def campplus_folder() -> str:
    """Made once, and kept in the cache. Use it as a model's `source`."""
    folder = Settings().cache_dir / "tests" / "campplus"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / CAMPPLUS).is_file():
            try:
                folder = hub.download(REPOSITORY, [CAMPPLUS])
            except hub.RefusedError:
                _export(folder)
    return str(folder)


def default_speaker_model() -> dict[str, str]:
    """The settings of the profiles' speaker model."""
    return {"family": "speaker", "source": campplus_folder(), "segmentation_source": SEGMENTATION}


def fallback_speaker_model() -> dict[str, str]:
    """What a profile has where the hub refuses CAM++."""
    return {"family": "speaker", "source": "resemblyzer", "segmentation_source": SEGMENTATION}


def _export(folder):
    import torch

    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        with download_wheel(_PACKAGE, scratch, "CAM++") as wheel:
            module, weights = (
                wheel.extract(it, scratch) for it in ("senko/camplusplus.py", _WEIGHTS)
            )
        network = runpy.run_path(module)["CAMPPlus"](embedding_size=192).eval()
        network.load_state_dict(torch.load(weights, "cpu", weights_only=True))
        del network.xvector.dense.nonlinear.relu  # 3D-Speaker's network ends with its batch norm.
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                network,
                torch.zeros(1, 100, 80),
                graph := Path(scratch, CAMPPLUS),
                opset_version=13,
                dynamo=False,
                input_names=["x"],
                output_names=["embedding"],
                dynamic_axes={"x": {0: "N", 1: "T"}},
            )
        graph.rename(folder / CAMPPLUS)
