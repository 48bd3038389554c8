# From the project's root, on Linux:
#   docker buildx build --platform windows/amd64 -f deploy/windows/Dockerfile -t IMAGE --push .
ARG BUILDER=mambaorg/micromamba:2
ARG BASE=mcr.microsoft.com/oss/kubernetes/windows-host-process-containers-base-image:v1.0.0

FROM --platform=$BUILDPLATFORM ${BUILDER} AS build
USER root
WORKDIR /source
COPY . .
RUN micromamba create --yes --quiet --override-channels --channel conda-forge --prefix /tools \
        python=3.11 pip \
    && PYTHON=/tools/bin/python deploy/windows/assemble.sh /python

# This base holds no system of its own, so nothing can RUN in it.
FROM ${BASE}
COPY --from=build /python /python
ENTRYPOINT ["%CONTAINER_SANDBOX_MOUNT_POINT%/python/python.exe", "-I", "-m", "proxy"]
