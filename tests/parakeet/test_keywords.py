"""Keyword boosting. A scripted joint network provokes each choice, with a small vocabulary."""

import math
import random
import string

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.support.audio import speak
from tests.support.parakeet import RATE, random_parakeet, swelling_noise
from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.parakeet import Parakeet, transcriber
from voxfleet_services.families.parakeet.boosting import boosted_search
from voxfleet_services.families.parakeet.config import FastConformerConfig, ParakeetConfig
from voxfleet_services.families.parakeet.keywords import KeywordTrie
from voxfleet_services.families.parakeet.pytorch import load_decoder
from voxfleet_services.families.parakeet.search import Transducer, greedy_search
from voxfleet_services.families.parakeet.tokenizer import ParakeetTokenizer
from voxfleet_services.family import AudioClip, EncodedWindow
from voxfleet_services.provisioning.sources import locate
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import Cores
from voxfleet_shared.config import ModelConfig, Settings
from voxfleet_shared.transcription import DecodingOptions, TranscribeTask

COMMON = "the and at in is we met us will four plus schon door close said I US Will Hil Hel"
TOKENS = [
    "<unk>",
    *string.ascii_letters + string.digits + "▁.,-'ö",
    *(f"▁{each}" for each in [*string.ascii_letters, *COMMON.split()]),
    *("st", "one", "on"),
    "<blank>",
]
TOKENS = list(dict.fromkeys(TOKENS))
BLANK = len(TOKENS) - 1
HILSTON = "▁in ▁Hil|▁Hel:3 st on|one:2 ."
"""A frame's likeliest token, then others with the nats by which they are less likely."""


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripted")
    tokenizer = Tokenizer(models.Unigram([(token, -1) for token in TOKENS], 0))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.save(str(folder / "tokenizer.json"))
    sizes = (
        name for name, field in FastConformerConfig.model_fields.items() if field.is_required()
    )
    config = ParakeetConfig(
        model_type="parakeet_tdt",
        encoder_config=dict.fromkeys(sizes, 1),
        vocab_size=len(TOKENS),
        blank_token_id=BLANK,
        decoder_hidden_size=1,
        num_decoder_layers=1,
        durations=(1,),
    )
    (folder / "config.json").write_text(config.model_dump_json())
    return Checkpoint(folder, "scripted", folder / "cache")


@pytest.fixture(scope="module")
def decoder(checkpoint):
    """Each frame holds the log probabilities that the joint network gives for it."""
    networks = {
        "predictor": lambda tokens, state: [state[:, 0], state],
        "joint": lambda frames, predictions: [frames, predictions],
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transcriber, "uses_int8", lambda _: True)
        patch.setattr(transcriber, "load_exported", lambda _, name, threads: networks[name])
        return transcriber.ParakeetTranscriber(checkpoint, Runtime())


def task(**options):
    decoding = DecodingOptions(with_logprobs=True, **options)
    return TranscribeTask(embeddings="", seconds=30, decoding=decoding)


def window(script, **options):
    states = np.full((len(script.split()), len(TOKENS)), -50, np.float32)
    for row, frame in zip(states, script.split(), strict=True):
        for token, _, nats in (choice.partition(":") for choice in frame.split("|")):
            row[TOKENS.index(token)] = -float(nats or 0)
    times = np.arange(len(states))[:, None] + [0.0, 1.0]
    return EncodedWindow(task(**options), {"states": states, "times": times})


def spelt(text):
    """The script of a model that is sure of each character."""
    return " ".join(f" {text}".replace(" ", "▁"))


@pytest.mark.parametrize(
    ("script", "keywords", "expected"),
    [
        (HILSTON, ["helstone"], "in Helstone."),
        (HILSTON, ["HELSTONE"], "in HELSTONE."),
        (HILSTON, ["in helstone"], "in Helstone."),
        (HILSTON, ["Helstone Parish"], "in Helstone."),
        ("▁Hil|▁Hel:3 st on|one:2 ' s", ["Helstone"], "Helstone's"),
        (HILSTON, ["helstonebury", "hels"], "in Hilston."),  # No partial match is kept.
        ("▁Hil|▁Hel:9 st on|one:9", ["Helstone"], "Hilston"),
        ("▁Hel st one <blank>|▁Hel:1 <blank>|st:1 <blank>|one:1", ["Helstone"], "Helstone"),
        ("▁Hel st one s|<blank>:1", ["helstone"], "Helstones"),
        ("▁Hel st one s|.:1", ["helstones"], "Helstones"),
        ("▁will|▁Will:9 ▁us|▁US:9", ["Will", "US"], "will us"),
        ("▁will|▁Will:1", ["Will"], "Will"),
        ("▁the|<unk>:1", ["<unk>", "<blank>", "▁", "...", "北京"], "the"),
    ],
)
def test_a_term_wins_only_where_it_nearly_fits(decoder, script, keywords, expected):
    [result] = decoder.transcribe([window(script, keywords=keywords)])
    assert result.text == f" {expected}"


@pytest.mark.parametrize(
    ("written", "keyword", "expected"),
    [
        ("Mcallister, we met", "McAllister", "McAllister, we met"),
        ("Iphones", "iPhone", "iPhones"),
        ("Iphone", "\N{BYTE ORDER MARK}iPhone\N{ZERO WIDTH SPACE}\r\n", "iPhone"),
        ("the Vox Fleet is", "VoxFleet", "the VoxFleet is"),
        ("Coca-cola", "Coca Cola", "Coca Cola"),
        ("Three cornered", "three-cornered", "Three-cornered"),
        ("GPT 4 and GPT four", "GPT-4", "GPT-4 and GPT-4"),
        ("AT and T.", "AT&T", "AT&T."),
        ("C plus plus and C", "C++", "C++ and C"),
        ("Nguyen", "Nguyễn", "Nguyễn"),
        ("schon", "schön", "schon"),
        ("35 and 3.5", "3.5", "35 and 3.5"),
        ("new. York", "New York", "new. York"),
        ("robotics", "Acme Robotics", "robotics"),
        ("pineapple", "APPLE", "pineapple"),
    ],
)
def test_a_term_is_spelt_as_given(decoder, written, keyword, expected):
    script = spelt(written)
    [result] = decoder.transcribe([window(script, keywords=[keyword])])
    assert [word.text for word in result.words] == [f" {each}" for each in expected.split()]
    assert "".join(each.token for each in result.logprobs) == result.text
    assert sum(len(word.tokens) for word in result.words) == len(script.split())


def test_probabilities_are_the_models_own_and_each_window_has_its_own_terms(decoder):
    lists = ["helstone"], [], ["helston"]
    results = decoder.transcribe([window(HILSTON, keywords=each) for each in lists])
    assert [each.text for each in results] == [" in Helstone.", " in Hilston.", " in Helston."]
    word = results[0].words[1]
    assert (word.probability, word.boost, word.start, word.end) == (math.exp(-5), 5, 1, 4)
    assert [each.logprob for each in results[0].logprobs] == [0, -3, 0, -2, 0]


@pytest.mark.parametrize(
    ("prompt", "terms"),
    [
        ("Zephyr, New York; iPhone\n1,000 islands", "Zephyr|New York|iPhone|1,000 islands"),
        ("Yesterday we met McAllister at the harbour.", "yesterday|McAllister|harbour"),
        ("Will said I will close the door.", ""),
        ("Close the door.", ""),
        ("WE MET AT THE HARBOUR", "harbour"),
    ],
)
def test_a_prompt_gives_its_items_or_its_rare_words(checkpoint, prompt, terms):
    trie = KeywordTrie(ParakeetTokenizer(checkpoint), (), prompt)
    found = {term.spelling for term in trie.terms.values()} - {"new", "york"}
    expected = set(filter(None, terms.split("|")))
    assert {it.removesuffix("s") for it in found} == {it.removesuffix("s") for it in expected}


def test_the_largest_request_makes_a_trie_of_bounded_size(checkpoint):
    text = "".join(random.Random(0).choices("abDEé-1 &", k=200_000))
    keywords = [text[at : at + 100] for at in range(0, 100_000, 100)]
    trie = KeywordTrie(ParakeetTokenizer(checkpoint), keywords, text[100_000:])
    assert sum(map(len, trie.terms)) < 1_500_000


def test_where_no_term_fits_the_search_is_greedy(tmp_path):
    _, checkpoint = random_parakeet(tmp_path)
    runtime = Runtime(dtype="float32", cores=Cores(1))
    clips = [AudioClip(swelling_noise(seconds * RATE)) for seconds in (1, 5)]
    states = [each["states"] for each in Parakeet().load_tower(checkpoint, runtime).encode(clips)]
    model = Transducer(ParakeetConfig.read(checkpoint), *load_decoder(checkpoint, runtime))
    begun = [f"{first} {second} 7" for first in string.ascii_lowercase for second in "abcdefgh"]
    trie = KeywordTrie(ParakeetTokenizer(checkpoint), begun, "")
    boosted = boosted_search(model, [(each, trie) for each in states])
    for best, greedy in zip(boosted, greedy_search(model, states), strict=True):
        assert greedy
        np.testing.assert_allclose(best.emissions, greedy, atol=1e-4)


@pytest.mark.accuracy
def test_the_published_weights_spell_names_as_given():
    config = ModelConfig(source=["nvidia/parakeet-tdt-0.6b-v3"])
    checkpoint = locate(config, Settings().cache_dir).checkpoint
    family, runtime = Parakeet(), Runtime(cores=Cores(1))
    sentence = "Katharyn and Jaxon are twins."
    [encoded] = family.load_tower(checkpoint, runtime).encode([AudioClip(speak(sentence))])
    hints = {}, {"keywords": ["Katharyn", "Jaxon"]}, {"prompt": sentence}
    windows = [EncodedWindow(task(**hint), encoded) for hint in hints]
    plain, *hinted = family.load_asr_decoder(checkpoint, runtime).transcribe(windows)
    assert plain.text == " Catherine and Jackson are twins."
    assert [each.text.strip() for each in hinted] == [sentence] * 2
