"""A voiceprint, as it is stored with a job and with a remembered speaker."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field


class Voiceprint(BaseModel):
    """Part of stored format 1, so a new field needs a default."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    weights: str
    """The digest of the embedding network. Voiceprints of different weights are never compared."""
    direction: tuple[float, ...]
    """The mean of the speaker's embeddings, scaled to unit length."""
    seconds: Annotated[float, Field(gt=0)]
    """How much speech it was made from."""
    reliability: Annotated[float, Field(gt=0, le=1)] = 1
    """Cosines are divided by it, since a mean of few embeddings is further from every other."""
