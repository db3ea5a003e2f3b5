# One image for the operator and the node agent. BASE is any Debian-like image with Python 3.11 or later.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
# The limiter is C. The compiler stays in this stage.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
RUN python3 -m venv /opt/gpuslice
COPY . /src
RUN /opt/gpuslice/bin/pip install --no-cache-dir --constraint /src/constraints.txt /src \
    && rm -r /opt/gpuslice/lib/python3*/site-packages/gpuslice_sandbox \
    && /opt/gpuslice/bin/pip uninstall --yes py-rattler setuptools pip

FROM ${BASE}
LABEL org.opencontainers.image.title="gpuslice" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/gpuslice /opt/gpuslice
ENV PATH=/opt/gpuslice/bin:$PATH PYTHONUNBUFFERED=1
# The operator runs as this user. The chart makes the agent root.
USER 65532:65532
ENTRYPOINT ["gpuslice"]
