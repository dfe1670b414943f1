# The gpu profile, over docker-compose.yml. Needs the NVIDIA Container Toolkit.
name: voxfleet-gpu # Keeps its images apart from the CPU ones.

x-worker: &worker
  build: {dockerfile: deploy/worker-gpu.Dockerfile}
  environment: {VOXFLEET_PROFILE: gpu}
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

services:
  gateway:
    environment: {VOXFLEET_PROFILE: gpu}
  encoder: *worker
  decoder: *worker
