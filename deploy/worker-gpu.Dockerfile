ARG BASE_IMAGE=docker.io/vllm/vllm-openai:v0.32.0
FROM $BASE_IMAGE

# Triton compiles a Python module when a worker starts. vLLM's image has what that takes.
RUN headers=$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))') \
    && echo '#include <Python.h>' | ${CC:-gcc} -fsyntax-only -I "$headers" -x c - \
    || { echo "BASE_IMAGE lacks a C compiler or Python.h: add gcc and python3-dev" >&2; exit 1; }

# Without constraints.txt: the image's own versions are the ones that its vLLM was built with.
RUN --mount=target=/source --mount=type=cache,target=/root/.cache/pip \
    python3 -m pip install '/source[vllm]' \
    && python3 -m pip install --no-deps resemblyzer==0.1.4

RUN useradd --uid 10001 --create-home voxfleet && install -d -o voxfleet /models
USER 10001
ENV HF_HOME=/models/huggingface VOXFLEET_CACHE_DIR=/models/voxfleet
ENV VOXFLEET_HOST=0.0.0.0 VOXFLEET_WORKER_PORT=8001
ENTRYPOINT ["voxfleet"]
