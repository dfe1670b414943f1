"""Piper without its noise, so that a fleet says a text the same way every time."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

from voxfleet_services.provisioning.sources import locate
from voxfleet_shared.config import ModelConfig, Settings

SOURCE = "rhasspy/piper-voices"


def steady_hub_cache(folder: Path, models: Iterable[ModelConfig]) -> Path:
    """Fills `folder` with links into the hub's cache, but for the settings of Piper's voices.

    `models` are downloaded first, so that they are kept for the next run.
    """
    cache_dir = Settings().cache_dir
    for model in models:
        locate(model, cache_dir)
    piper = locate(ModelConfig(source=[SOURCE]), cache_dir)
    for voice in piper.card.stock_voices["en"].values():
        piper.family.fetch_voice(piper.checkpoint, voice)

    voices = piper.checkpoint.folder.parents[1]
    shutil.copytree(voices, folder / voices.name, copy_function=_link_or_quieten)
    for repository in set(Path(HF_HUB_CACHE).glob("models--*")) - {voices}:
        (folder / repository.name).symlink_to(repository)
    return folder


def _link_or_quieten(source: str, target: str) -> None:
    if source.endswith(".onnx.json"):
        settings = json.loads(Path(source).read_bytes())
        settings["inference"] |= {"noise_scale": 0, "noise_w": 0}
        Path(target).write_text(json.dumps(settings))
    else:
        Path(target).symlink_to(source)
