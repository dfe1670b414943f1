// Creates and deletes cloned voices, each with its speaker's consent.

import { tryRefreshVoices } from "./catalog.js";
import { json, postForm, request } from "./http.js";

const CONSENT_LANGUAGE = "en";

/**
 * After a failure or an abort it deletes what was stored; if that fails, `onCleanupError` is
 * called. The requests are not aborted, because the server would continue and only the ids would be
 * lost.
 */
export async function createVoice({ name, recording, sample }, signal, onCleanupError) {
  const agreement = postForm({ name, language: CONSENT_LANGUAGE, recording });
  const { id: consent } = await json("v1/audio/voice_consents", agreement);
  try {
    signal.throwIfAborted();
    const voice = await json("v1/audio/voices", postForm({ name, consent, audio_sample: sample }));
    signal.throwIfAborted();
    return voice;
  } catch (error) {
    await rollBack(consent).catch(({ message }) =>
      onCleanupError(new Error(`“${name}” or its consent may still be on the server. ${message}`)),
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
async function rollBack(consent) {
  const { data: voices } = await json("v1/audio/voices");
  for (const voice of voices) if (voice.consent === consent) await deleteVoice(voice.id);
  await deleteConsent(consent);
  await tryRefreshVoices();
}

/** A 404 counts as success. */
async function remove(path) {
  await request(path, { method: "DELETE" }).catch((error) => {
    if (error.status !== 404) throw error;
  });
}
