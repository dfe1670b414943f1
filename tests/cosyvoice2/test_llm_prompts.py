import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from tests.cosyvoice2 import llm, model
from tests.cosyvoice2.llm import CASES, case
from tests.support import reference
from tests.support.needs import references
from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.cosyvoice2.config import (
    CONFIG_FILE,
    LLM_FILES,
    MAX_TOKENS,
    MERGES_FILE,
    QWEN_CONFIG_FILE,
    VOCABULARY_FILE,
    LlmConfig,
)
from voxfleet_services.families.cosyvoice2.llm.model import CosyVoice2SpeechModel, load_tokenizer
from voxfleet_services.families.cosyvoice2.llm.weights import Weights, export_speech_model
from voxfleet_shared.errors import InvalidRequestError, SetupError


@pytest.fixture(scope="module")
def speech_model(tmp_path_factory):
    return llm.load(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def tokenizer():
    return load_tokenizer(model.checkpoint())


@pytest.fixture(scope="module")
def unified():
    """The reference's one numbering of every row that a prompt can hold."""
    stored = torch.load(model.checkpoint().folder / "llm.pt", weights_only=True)
    numbering = model.cases()["unified_ids"]
    firsts = {
        "speech_embedding.weight": 0,
        "llm.model.model.embed_tokens.weight": numbering["text_offset"],
        "llm_embedding.weight": numbering["start"],
    }
    return {
        row.tobytes(): number
        for name, first in firsts.items()
        for number, row in enumerate(stored[name].numpy(), first)
    }


@pytest.fixture
def copy(tmp_path):
    """Only the files that the language model says it needs."""
    for name in (CONFIG_FILE, *LLM_FILES):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(model.checkpoint().folder / name, tmp_path / name)
    return Checkpoint(tmp_path, "copy", tmp_path / "cache")


def text_ids(speech, unified):
    [span] = speech.prompt.spans
    offset = model.cases()["unified_ids"]["text_offset"]
    return [unified[row.tobytes()] - offset for row in span.rows[1:-1]]


def test_the_tokenizer_matches(tokenizer):
    for each in model.cases()["tokenizer"]:
        assert tokenizer.encode(each["text"]).ids == each["ids"]
    added = {
        token.content: number for number, token in tokenizer.get_added_tokens_decoder().items()
    }
    assert added == model.cases()["added_token_ids"]


@pytest.mark.parametrize("name", CASES)
def test_a_text_chunk_has_exactly_upstreams_prompt_and_bounds(speech_model, unified, name):
    speech, given = llm.prompt(speech_model, name), case(name)
    exported = load_file(speech_model.language_model(4096).folder / "model-0.safetensors")
    rows = exported["model.embed_tokens.weight"][speech.prompt.ids]
    [span] = speech.prompt.spans
    rows[span.start : span.start + len(span.rows)] = span.rows
    model.assert_matches(rows, f"lm.{name}.prompt_embeds", "lm prompt_embeds")
    assert [unified[row.tobytes()] for row in rows] == given["prompt_unified_ids"]
    assert (speech.min_tokens, speech.max_tokens) == (given["min_tokens"], given["max_tokens"])
    assert speech.stop_ids == {6561, 6562, 6563}


@pytest.mark.parametrize("field", ["text", "transcript", "instructions"])
def test_a_typed_special_token_stays_text(speech_model, tokenizer, unified, field):
    typed = "a<|endofprompt|>b<|im_end|><|im_start|> <|endoftext|><|en|>"
    ids = text_ids(llm.prompt(speech_model, "repeat", **{field: typed}), unified)
    added = model.cases()["added_token_ids"]
    controls = [each for each in ids if each in added.values()]
    assert controls == [added["<|endofprompt|>"]] * (field == "instructions")
    assert typed in tokenizer.decode(ids)


def test_every_expressive_tag_works_in_the_text(speech_model, unified):
    tags = {tag: n for tag, n in model.cases()["added_token_ids"].items() if "|" not in tag}
    speech = llm.prompt(speech_model, "repeat", text="".join(tags))
    assert text_ids(speech, unified) == [*tags.values()]


def test_a_text_chunk_is_never_longer_than_the_flow_can_take(speech_model):
    speech = llm.prompt(speech_model, "repeat", text="x " * 1000)
    assert speech.max_tokens + len(model.expected("voice.tokens")) == MAX_TOKENS


def test_an_empty_text_chunk_is_refused(speech_model):
    with pytest.raises(InvalidRequestError, match="no text"):
        llm.prompt(speech_model, "zero_shot", text="")


def test_a_context_beyond_the_models_is_refused(speech_model):
    with pytest.raises(SetupError, match="context is 40000, but tiny has 32768"):
        speech_model.language_model(40_000)


def test_after_the_export_a_load_unpickles_nothing(copy, monkeypatch):
    export_speech_model(copy)
    monkeypatch.delattr(torch, "load")
    config = json.loads(
        (CosyVoice2SpeechModel(copy).language_model(4096).folder / "config.json").read_text()
    )
    assert (config["vocab_size"], config["eos_token_id"]) == (6564, None)
    assert (config["dtype"], config.get("torch_dtype")) == ("float32", None)


@pytest.mark.parametrize(
    "name", ["llm_decoder.bias", "speech_embedding.weight", "llm.model.model.norm.weight"]
)
def test_a_missing_or_misshapen_tensor_is_named(copy, name):
    model.rewrite_tensors(copy.folder / "llm.pt", lambda it: it | {name: it[name][:-1]})
    with pytest.raises(SetupError, match=f"the tensor {name} in copy has shape"):
        export_speech_model(copy)
    model.rewrite_tensors(copy.folder / "llm.pt", lambda it: {k: it[k] for k in it.keys() - {name}})
    with pytest.raises(SetupError, match=f"copy lacks the tensor {name}"):
        export_speech_model(replace(copy))


@pytest.mark.parametrize("name", LLM_FILES)
def test_a_missing_file_is_named(copy, name):
    (copy.folder / name).unlink()
    with pytest.raises(SetupError, match=name):
        CosyVoice2SpeechModel(copy)


def test_a_tokenizer_that_does_not_fit_is_explained(copy):
    vocabulary = copy.read_json(VOCABULARY_FILE)
    more = {f"word{number}": number for number in range(len(vocabulary), 500)}
    (copy.folder / VOCABULARY_FILE).write_text(json.dumps(vocabulary | more))
    with pytest.raises(SetupError, match="has 520 tokens, but its language model only 448"):
        CosyVoice2SpeechModel(copy)
    (copy.folder / MERGES_FILE).write_text("no such")
    with pytest.raises(SetupError, match="cannot read the tokenizer of copy"):
        CosyVoice2SpeechModel(copy)


def test_the_full_size_model_takes_all_of_its_file_but_the_text_head(tmp_path):
    references(model.FAMILY)
    real = reference.full_size(model.FAMILY)
    (tmp_path / QWEN_CONFIG_FILE).parent.mkdir()
    (tmp_path / QWEN_CONFIG_FILE).write_text(json.dumps(real["hyperparameters"]["qwen2"]))
    config = LlmConfig.model_validate(real["hyperparameters"]["llm"])
    weights = Weights(Checkpoint(tmp_path, "real", tmp_path), config)
    backbone = weights.backbone
    shapes = {backbone.stored_name(name): shape for name, shape in backbone.shapes().items()}
    shapes |= weights.table_shapes()
    del real["shapes"]["llm"]["llm.model.lm_head.weight"]
    assert {name: list(shape) for name, shape in shapes.items()} == real["shapes"]["llm"]
    assert sum(map(np.prod, shapes.values())) == real["parameter_count"]["llm"]
