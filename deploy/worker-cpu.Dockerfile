ARG BASE_IMAGE=docker.io/library/python:3.12-slim
FROM $BASE_IMAGE

# PyPI's torch for Linux brings gigabytes of CUDA. pip prefers the CPU builds on this page.
ARG TORCH_WHEELS=https://download.pytorch.org/whl/cpu/torch/
ARG PIP_EXTRA_INDEX_URL
RUN --mount=target=/source --mount=type=cache,target=/root/.cache/pip \
    pip install --constraint /source/constraints.txt ${TORCH_WHEELS:+--find-links $TORCH_WHEELS} \
        '/source[cpu]' \
    && pip install --no-deps resemblyzer==0.1.4

RUN useradd --uid 10001 --create-home voxfleet && install -d -o voxfleet /models
USER 10001
ENV HF_HOME=/models/huggingface VOXFLEET_CACHE_DIR=/models/voxfleet
ENV VOXFLEET_HOST=0.0.0.0 VOXFLEET_WORKER_PORT=8001
ENTRYPOINT ["voxfleet"]
