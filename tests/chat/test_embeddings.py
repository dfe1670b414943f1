import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import safetensors.numpy

from tests.support import reference
from tests.support.audio import RATE, silence, speak
from tests.support.chats import content, one_engine, spoken, wav, written
from tests.support.fleets import compact_fleet
from tests.support.needs import references
from tests.support.processes import wait_until

ROUTE = "/v1/audio/embeddings"


def embed(fleet, model, samples):
    return fleet.http.post(ROUTE, data={"model": model}, files={"file": wav(samples)})


def rows(fleet, made):
    return safetensors.numpy.load(fleet.http.get(f"{ROUTE}/{made['id']}").content)["embeddings"]


def by_id(made):
    return {"type": "audio_embedding", "id": made["id"]}


def encodings(fleet):
    return fleet.metric("voxfleet_embedding_lookups_total", result="miss")


@one_engine
@pytest.mark.parametrize("family", ["moss", "ultravox", "funaudiochat", "dots"])
def test_every_clip_gives_the_reference_rows_when_all_are_sent_at_once(llm_fleet, family):
    references(family)
    cases = [case for case in reference.cases(family)["cases"] if "config_override" not in case]
    clips = [
        (c.get("audio", c), c["embeddings"]) for each in cases for c in each.get("audios", [each])
    ]

    def check(clip):
        made = embed(llm_fleet, family, reference.samples(family, clip[0])).json()
        found, expected = rows(llm_fleet, made), reference.expected(family)[clip[1]]
        assert (made["tokens"], made["dim"], found.dtype) == (*expected.shape, np.float32)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)

    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(check, clips))) >= 13


@one_engine
def test_whisper_embeds_a_clip_of_several_windows(llm_fleet):
    made = embed(llm_fleet, "asr", np.concatenate([speak(), silence(31)])[: 31 * RATE]).json()
    assert rows(llm_fleet, made).shape == (made["tokens"], made["dim"]) == (1550, 384)
    assert made["expires_at"] == pytest.approx(time.time() + 3600, abs=60)


@one_engine
def test_a_clip_is_encoded_once_however_many_questions_follow(llm_fleet):
    references("funaudiochat")
    clip = 0.99 * reference.samples("funaudiochat", {"clip": "clips/sum.flac", "samples": 28_555})
    system = {"role": "system", "content": "You are asked to generate text tokens."}
    before = encodings(llm_fleet)
    with ThreadPoolExecutor(4) as pool:
        made, *others = pool.map(lambda _: embed(llm_fleet, "funaudiochat", clip).json(), range(4))
    assert made["id"] not in [other["id"] for other in others]
    for part in (by_id(made), spoken(clip)):
        assert content(llm_fleet.chat("funaudiochat", system, [part])) == "Two plus three is five."
        transcribed = llm_fleet.chat(
            "funaudiochat", system, [part, written("Transcribe the audio.")]
        )
        assert content(transcribed) == "What is two plus three?"
    assert encodings(llm_fleet) == before + 1

    llm_fleet.redis.client.delete(*llm_fleet.redis.client.keys("voxfleet:tensor:*"))
    assert (
        content(llm_fleet.chat("funaudiochat", system, [by_id(made)])) == "Two plus three is five."
    )


@one_engine
def test_an_id_serves_only_its_own_model(llm_fleet):
    with pytest.raises(openai.BadRequestError, match="belongs to the model 'asr', not 'smol'"):
        llm_fleet.chat("smol", [by_id(embed(llm_fleet, "asr", speak()).json())])


@one_engine
@pytest.mark.parametrize("name", ["emb_" + "0" * 32, "../fleet.url", "emb_\0"])
def test_an_unknown_id(llm_fleet, name):
    with pytest.raises(openai.NotFoundError, match="has expired, or never existed"):
        llm_fleet.chat("smol", [by_id({"id": name})])


@one_engine
@pytest.mark.parametrize(
    ("model", "seconds", "cause"),
    [("asr", 0, "too short"), ("smol", 1, "cannot do embedding"), ("funaudiochat", 301, "300 s")],
)
def test_a_clip_that_cannot_be_embedded(llm_fleet, model, seconds, cause):
    if model == "funaudiochat":
        references(model)
    empty = wav(silence(1))[: -4 * RATE]
    file = wav(silence(seconds)) if seconds else empty
    response = llm_fleet.http.post(ROUTE, data={"model": model}, files={"file": file})
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


@pytest.mark.survival
def test_a_tower_alone_is_ready_and_its_ids_outlive_the_gateway_but_expire(tmp_path):
    config = {"models": {"dots": {"source": str(references("dots") / "checkpoint")}}}
    with compact_fleet(tmp_path, config, roles=["encoder"]) as fleet:
        with pytest.raises(openai.BadRequestError, match="cannot do chat; it does embedding"):
            fleet.chat("dots", "Hi")
        lasting = embed(fleet, "dots", speak()).json()
        expected = rows(fleet, lasting)
        fleet.processes.pop("gateway").close()
        fleet.start_gateway(VOXFLEET_EMBEDDING_TTL_S="0.1")
        brief = embed(fleet, "dots", speak()).json()
        wait_until(lambda: len(list((tmp_path / "data" / "embeddings").iterdir())) == 1)
        assert fleet.http.get(f"{ROUTE}/{brief['id']}").status_code == 404
        np.testing.assert_array_equal(rows(fleet, lasting), expected)
