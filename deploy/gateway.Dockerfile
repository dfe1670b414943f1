ARG BASE_IMAGE=docker.io/library/python:3.12-slim
FROM $BASE_IMAGE

# silero-vad is installed for its ONNX file alone; its dependencies would bring torch.
RUN --mount=target=/source --mount=type=cache,target=/root/.cache/pip \
    pip install --constraint /source/constraints.txt /source \
    && pip install --constraint /source/constraints.txt --no-deps silero-vad

RUN useradd --uid 10001 --create-home voxfleet && install -d -o voxfleet /data
USER 10001
ENV VOXFLEET_DATA_DIR=/data VOXFLEET_HOST=0.0.0.0
EXPOSE 8000
ENTRYPOINT ["voxfleet"]
CMD ["gateway"]
