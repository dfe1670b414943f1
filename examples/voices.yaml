# Speech alone. OpenAI's default voice reads each of three languages with a voice of its own.
models:
  piper: {source: rhasspy/piper-voices}
voices:
  alloy: {en: en_GB-cori-high, de: de_DE-thorsten-medium, zh: zh_CN-huayan-medium}
lexicon:
  SQL: sequel
