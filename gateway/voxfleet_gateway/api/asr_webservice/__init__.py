"""whisper-asr-webservice's API, which Bazarr and Speakr use."""
