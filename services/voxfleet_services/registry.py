"""The model families."""

from voxfleet_services.families.whisper import Whisper
from voxfleet_services.family import Family
from voxfleet_shared.errors import SetupError
from voxfleet_shared.validation import unknown

FAMILIES: tuple[Family, ...] = (Whisper(),)


def family_named(name: str) -> Family:
    for family in FAMILIES:
        if family.name == name:
            return family
    raise SetupError(unknown("family name", name, (family.name for family in FAMILIES)))


def family_of_type(model_type: str, source: str) -> Family:
    for family in FAMILIES:
        if model_type in family.model_types:
            return family
    supported = ", ".join(each for family in FAMILIES for each in family.model_types)
    raise SetupError(
        f"{source} has model_type '{model_type}' in its config.json; supported: {supported}"
    )
