# The gpu profile, over docker-compose.yml. Needs the NVIDIA Container Toolkit.
# For a 48 GB card, set GPU_PROFILE=gpu-large.
name: voxfleet-gpu # Keeps its images apart from the CPU ones.

x-worker: &worker
  build: {dockerfile: deploy/worker-gpu.Dockerfile}
  environment: {VOXFLEET_PROFILE: "${GPU_PROFILE:-gpu}"}
  shm_size: 2gb # vLLM's processes talk through shared memory.
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

services:
  gateway:
    depends_on:
      speech-tokens: {condition: service_started}
    environment: {VOXFLEET_PROFILE: "${GPU_PROFILE:-gpu}"}
  encoder: *worker
  decoder: *worker
  vocoder: *worker
  speech-tokens:
    <<: *worker
    extends: {file: docker-compose.yml, service: decoder}
    command: [worker, speech-tokens]
