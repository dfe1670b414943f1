"""The `wyoming` package's client, sending what Home Assistant does."""

from wyoming.tts import Synthesize, SynthesizeVoice

from tests.clients.support import QUESTION, RATE, TO_READ, words
from tests.support import wyoming_client as wy


async def test_it_describes_the_fleet_and_transcribes(fleet):
    (asr,) = (await wy.describe(fleet.wyoming)).asr
    assert asr.installed
    assert {"en", "de", "zh-TW"} <= set(asr.models[0].languages)
    text = await wy.transcript(fleet.wyoming, fleet.recording(QUESTION), rate=RATE, language="en")
    assert words(text) == words(QUESTION)


async def test_a_listed_voice_speaks_a_stream_of_words_and_a_whole_text(fleet):
    (tts,) = (await wy.describe(fleet.wyoming)).tts
    assert tts.supports_synthesize_streaming
    (name,) = (each.name for each in tts.voices if each.name == "en_US-john-medium")
    voice, text = SynthesizeVoice(name), TO_READ[0]
    stream = wy.text_stream(*(f"{word} " for word in text.split()), voice=voice)
    streamed = wy.audio_of(await wy.exchange(fleet.wyoming, stream, "synthesize-stopped"))
    await fleet.assert_says(streamed, text)
    whole = await wy.exchange(fleet.wyoming, [Synthesize(text, voice)], "audio-stop")
    assert wy.audio_of(whole) == streamed
