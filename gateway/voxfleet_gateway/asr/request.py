"""What a caller asks of the ASR pipeline."""

from dataclasses import dataclass, field
from typing import Self

from voxfleet_gateway.asr.checkpoint import NO_CHECKPOINT, JobCheckpoint
from voxfleet_gateway.asr.languages import (
    ChineseScript,
    chinese_script,
    language_codes,
    without_auto,
)
from voxfleet_gateway.asr.recognisers import recogniser_for
from voxfleet_gateway.audio.vad import VadOptions
from voxfleet_gateway.catalog import Catalog, ServedModel
from voxfleet_gateway.schemas import notices
from voxfleet_gateway.schemas.alignment import AlignmentForm
from voxfleet_gateway.schemas.notices import Notice
from voxfleet_gateway.schemas.transcription import MAX_SPEAKERS, TranscriptionForm, TranslationForm
from voxfleet_shared.formats import RedactionKind
from voxfleet_shared.messages import Capability, Priority
from voxfleet_shared.transcription import DecodingOptions


@dataclass(frozen=True)
class SpeakerHints:
    min_speakers: int = 1
    max_speakers: int = MAX_SPEAKERS
    names: tuple[str, ...] = ()
    """The names of the `references`, or else of the channels."""
    references: tuple[bytes, ...] = ()
    """Audio files in which those people speak."""
    by_channel: bool = False
    identify: bool = False
    """Name the speakers whom the key has asked to remember."""


NO_HINTS = SpeakerHints()


@dataclass(frozen=True)
class TranscriptionRequest:
    model: ServedModel
    decoding: DecodingOptions = field(default_factory=DecodingOptions)
    chunking: VadOptions | None = None
    """None leaves it to the recogniser."""
    script: ChineseScript = ChineseScript.SIMPLIFIED
    priority: Priority = Priority.REQUEST
    notices: tuple[Notice, ...] = ()
    """Warnings of options that the model cannot honour."""
    checkpoint: JobCheckpoint = NO_CHECKPOINT
    speakers: SpeakerHints | None = None
    """Set for diarization. `decoding` must then ask for words."""
    speaker_model: ServedModel | None = None
    """A job keeps the model that it was accepted with. None leaves it to the catalog."""
    streamed: bool = False
    """Speakers are then labelled along the way, and not at the end of the recording."""
    keeps_unsure_text: bool = False
    """A transducer's text then stands, and is neither checked by the fallback nor left out."""
    vad_filter: bool = True
    """False also sends the model the audio in which the VAD finds no speech."""
    text_to_align: str = ""
    """The transcript is then this text, with the times of the recognised words."""
    redact: frozenset[RedactionKind] = frozenset()

    @property
    def has_own_labels(self) -> bool:
        """Whether the ASR model labels speakers itself."""
        return Capability.DIARIZATION in self.model.card.capabilities

    @classmethod
    async def resolve(cls, catalog: Catalog, form: TranslationForm) -> Self:
        """For a form that comes with audio."""
        model = await catalog.resolve(form.model, form.required_capability)
        request = cls.from_form(form, model)
        if request.model.name != model.name:  # The fallback must have workers too.
            await catalog.resolve(request.model.name, Capability.TRANSCRIPTION)
        return request

    @classmethod
    def from_form(cls, form: TranslationForm, model: ServedModel) -> Self:
        vad, card = form.chunking_strategy, model.card
        param = "language" if form.language else "languages"
        tags = without_auto([form.language] if form.language else form.languages)
        languages = language_codes(tags, model.languages, param)
        keywords = tuple(keyword.strip() for keyword in form.keywords if keyword.strip())
        by_words = form.wants_speakers and Capability.DIARIZATION not in card.capabilities
        estimates_words = (form.wants_words or by_words) and not recogniser_for(model).times_words
        speakers = None
        if isinstance(form, TranscriptionForm) and form.wants_speakers:
            speakers = SpeakerHints(
                form.num_speakers or form.min_speakers or NO_HINTS.min_speakers,
                form.num_speakers or form.max_speakers or NO_HINTS.max_speakers,
                tuple(form.known_speaker_names),
                tuple(form.known_speaker_references),
                form.by_channel,
                form.identify,
            )
        model = model.for_languages(languages)
        is_chosen = form.model in (model.name, model.card.source) and not model.fallback
        return cls(
            model,
            DecodingOptions(
                capability=form.capability,
                languages=languages,
                prompt=form.prompt,
                keywords=keywords,
                temperature=form.temperature,
                with_words=form.wants_times or form.wants_speakers,
                with_logprobs=form.wants_logprobs,
                # faster-whisper too takes as many hotwords as fit.
                may_drop_keywords=not is_chosen or bool(form.hotwords),
            ),
            VadOptions(**vad.model_dump(exclude={"type"})) if vad else None,
            chinese_script(tags, "".join([form.prompt, *keywords]), param),
            notices=(
                *form.notices,
                *[notices.LANGUAGE_IGNORED] * bool(tags and not card.languages),
                *[notices.WORDS_ESTIMATED] * estimates_words,
            ),
            speakers=speakers,
            vad_filter=form.vad_filter,
            text_to_align=form.text if isinstance(form, AlignmentForm) else "",
            redact=frozenset(form.redact),
            streamed=isinstance(form, TranscriptionForm) and form.stream,
        )
