from voxfleet_gateway.asr.diarization.embeddings import read_enrolment_audio  # SHIM

read_references = read_enrolment_audio  # SHIM
