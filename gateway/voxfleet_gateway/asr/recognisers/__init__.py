"""One recogniser for each ASR architecture. The pipeline never branches on the kind."""

from voxfleet_gateway.asr.recognisers.base import Recogniser
from voxfleet_gateway.asr.recognisers.encoder_decoder import EncoderDecoderRecogniser
from voxfleet_gateway.asr.recognisers.llm import LlmRecogniser
from voxfleet_gateway.asr.recognisers.transducer import TransducerRecogniser
from voxfleet_gateway.catalog import ServedModel
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import AsrArchitecture

RECOGNISERS: dict[AsrArchitecture, Recogniser] = {
    AsrArchitecture.ENCODER_DECODER: EncoderDecoderRecogniser(),
    AsrArchitecture.TRANSDUCER: TransducerRecogniser(),
    AsrArchitecture.LLM: LlmRecogniser(),
}


def recogniser_for(model: ServedModel) -> Recogniser:
    assert model.card.asr, f"the card of {model.name} names no ASR architecture"
    return RECOGNISERS[model.card.asr]


def check_takes_embeddings(model: ServedModel) -> None:
    if not recogniser_for(model).takes_embeddings:
        raise InvalidRequestError(
            f"The model '{model.name}' takes no embeddings, since its decoder is not an LLM; "
            "send the audio as 'file'.",
            param="model",
            code="unsupported_model",
        )
