// Making and deleting voices, each with its speaker's consent.

import { refreshVoicesQuietly } from "./catalog.js";
import { json, postForm, request } from "./http.js";

const CONSENT_LANGUAGE = "en";

/**
 * After a failure or an abort nothing stays stored, or else `onLeftOver` gets an error.
 * The requests themselves are not aborted: the server would go on, and only the ids be lost.
 */
export async function createVoice({ name, recording, sample }, signal, onLeftOver) {
  const agreement = postForm({ name, language: CONSENT_LANGUAGE, recording });
  const { id: consent } = await json("v1/audio/voice_consents", agreement);
  try {
    signal.throwIfAborted();
    const voice = await json("v1/audio/voices", postForm({ name, consent, audio_sample: sample }));
    signal.throwIfAborted();
    return voice;
  } catch (error) {
    await withdraw(consent).catch(({ message }) =>
      onLeftOver(new Error(`“${name}” or its consent may still be on the server. ${message}`)),
    );
    throw error;
  }
}

export function deleteVoice(id) {
  return remove(`v1/audio/voices/${encodeURIComponent(id)}`);
}

export function deleteConsent(id) {
  return remove(`v1/audio/voice_consents/${encodeURIComponent(id)}`);
}

/** The voice is looked up, since it may have been made though its reply never came. */
async function withdraw(consent) {
  const { data: voices } = await json("v1/audio/voices");
  for (const voice of voices) if (voice.consent === consent) await deleteVoice(voice.id);
  await deleteConsent(consent);
  await refreshVoicesQuietly();
}

/** What has gone already is as good as deleted. */
async function remove(path) {
  await request(path, { method: "DELETE" }).catch((error) => {
    if (error.status !== 404) throw error;
  });
}
