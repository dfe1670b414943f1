"""transformers' Parakeet, as the reference for ours, and a tiny random checkpoint that it saves."""

import numpy as np
import torch
from tokenizers import Tokenizer, models
from transformers import ParakeetForTDT, ParakeetTDTConfig
from transformers.audio_utils import mel_filter_bank

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.family import EncodedWindow
from voxfleet_shared.transcription import TranscribeTask

RATE, HOP, FFT = 16_000, 160, 512
_BLANK = 26


def random_parakeet(folder, biases=False):
    """Return the model and its checkpoint. With `biases`, it scales its input too."""
    encoder = {
        **dict.fromkeys(["attention_bias", "convolution_bias", "scale_input"], biases),
        **dict.fromkeys(["num_hidden_layers", "num_attention_heads", "num_key_value_heads"], 2),
        **dict.fromkeys(["hidden_size", "intermediate_size", "num_mel_bins"], 32),
        "subsampling_conv_channels": 4,
    }
    sizes = {"vocab_size": _BLANK + 1, "blank_token_id": _BLANK, "decoder_hidden_size": 16}
    torch.manual_seed(1)
    model = ParakeetForTDT(ParakeetTDTConfig(encoder_config=encoder, **sizes)).eval()
    # As initialised, biases are 0 and gains are 1, so a wrong use of either would not show.
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5)
        elif name.endswith(("weight", "running_var")):
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            tensor.normal_(0, 0.1)
    # The mean of the joint network's input would otherwise choose the same token at every step.
    with torch.no_grad():
        head = model.joint.head
        states = model.get_audio_features(_features(swelling_noise(RATE), 32)).pooler_output
        prediction = model.decoder(torch.arange(_BLANK)[:, None])
        head.bias -= head((states + prediction).relu()).mean((0, 1))
        head.bias[_BLANK] += 0.5
        head.bias[_BLANK + 1] -= 0.5  # A duration of 0: transformers can stay on a frame for ever.
    model.save_pretrained(folder)
    vocabulary = {f"▁{chr(ord('a') + number)}": number for number in range(_BLANK)}
    Tokenizer(models.BPE(vocabulary | {"<blank>": _BLANK}, [])).save(str(folder / "tokenizer.json"))
    return model, Checkpoint(folder, "tiny", folder / "cache")


def swelling_noise(count):
    loudness = np.sin(np.arange(count) / 900) ** 2 + 0.01
    return (0.1 * loudness * np.random.default_rng(count).standard_normal(count)).astype("f")


def _features(samples, bins):
    """As ParakeetFeatureExtractor makes them, which needs librosa."""
    x, window = torch.tensor(samples), torch.hann_window(400, periodic=False)
    x = torch.cat([x[:1], x[1:] - 0.97 * x[:-1]])
    stft = torch.stft(x, FFT, HOP, len(window), window, pad_mode="constant", return_complex=True)
    filters = mel_filter_bank(FFT // 2 + 1, bins, 0, RATE / 2, RATE, "slaney", "slaney")
    mel = (stft.abs().square().T @ torch.tensor(filters).float() + 2**-24).log()[: len(x) // HOP]
    return ((mel - mel.mean(0)) / (mel.std(0) + 1e-5))[None]


@torch.inference_mode()
def reference_output(model, samples):
    """The encoder's states, in the joint network's space, and the tokens."""
    config = model.config
    features = _features(samples, config.encoder_config.num_mel_bins)
    durations = list(range(config.vocab_size, config.vocab_size + len(config.durations)))
    blank = config.blank_token_id
    options = {
        "decoder_start_token_id": blank,
        "suppress_tokens": durations,
        "max_new_tokens": 2000,
    }
    [tokens] = model.generate(features, **options).sequences.tolist()
    [states] = model.get_audio_features(features).pooler_output.numpy()
    return states, [token for token in tokens if token != blank]


def decoded_tokens(decoder, encoded):
    """`encoded` is what our tower gave."""
    task = TranscribeTask(embeddings="", seconds=30)
    texts = decoder.transcribe([EncodedWindow(task, each) for each in encoded])
    return [[token for word in text.words for token in word.tokens] for text in texts]
