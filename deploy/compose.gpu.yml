# The gpu profile, over docker-compose.yml. Needs the NVIDIA Container Toolkit.
# For a 48 GB GPU, set GPU_PROFILE=gpu-large.
name: voxfleet-gpu # Keeps its images apart from the CPU ones.

x-environment: &environment
  VOXFLEET_PROFILE: ${GPU_PROFILE:-gpu}

x-models: &models
  build: {dockerfile: deploy/worker-gpu.Dockerfile}
  environment: *environment

x-worker: &worker
  <<: *models
  shm_size: 2gb # vLLM's processes talk through shared memory.
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

services:
  gateway:
    depends_on:
      speech-tokens: {condition: service_started}
    environment: *environment
  pull:
    <<: *models
    # The workers' own checks would come only after the downloads.
    entrypoint: [sh, -c, 'voxfleet doctor && exec voxfleet "$$@"', sh]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
  encoder: *worker
  decoder: *worker
  vocoder: *worker
  speech-tokens:
    <<: *worker
    extends: {file: docker-compose.yml, service: decoder}
    command: [worker, speech-tokens]
