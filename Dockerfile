# Two images: `--target api`, which has no torch, and `--target worker`.

FROM python:3.11-slim AS base
ENV PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_ROOT_USER_ACTION=ignore \
    PYTHONUNBUFFERED=1 \
    UNLEARND_DATA_DIR=/var/lib/unlearnd/work
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --create-home unlearnd \
    && install -d -o unlearnd -g unlearnd /var/lib/unlearnd/work /var/lib/unlearnd/store
WORKDIR /opt/unlearnd
COPY constraints.txt .

FROM base AS source
COPY pyproject.toml README.md ./
COPY src src
COPY service service
COPY worker worker
COPY migrations migrations

FROM source AS api
RUN pip install --constraint constraints.txt '.[api]'
USER 10001
EXPOSE 8000
ENTRYPOINT ["unlearnd"]
CMD ["api", "--host", "0.0.0.0"]

# torch comes before the source, so that a change to the source keeps this large layer.
# Its default Linux build runs without a GPU, or with the driver that docs/how-to/gpu.md names.
# TORCH_INDEX_URL can offer another.
FROM base AS worker
ARG TORCH_INDEX_URL=""
RUN pip install --constraint constraints.txt ${TORCH_INDEX_URL:+--extra-index-url "$TORCH_INDEX_URL"} torch
# Or torch would compile some GPU kernels with Triton, and this image has no C compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
COPY --from=source /opt/unlearnd .
RUN pip install --constraint constraints.txt '.[huggingface]'
USER 10001
ENTRYPOINT ["unlearnd"]
CMD ["worker"]
