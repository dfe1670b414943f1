# Text-to-speech only. OpenAI's default voice, alloy, maps to a Piper voice for each language.
models:
  piper: {source: rhasspy/piper-voices}
voices:
  alloy: {en: en_GB-cori-high, de: de_DE-thorsten-medium, zh: zh_CN-huayan-medium}
lexicon:
  SQL: sequel
