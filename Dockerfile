ARG BASE=docker.io/library/debian:trixie-slim
FROM ${BASE} AS python
RUN apt-get update \
 && apt-get install --yes --no-install-recommends python3 ca-certificates \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/* /var/cache/debconf/*-old

FROM python AS build
RUN apt-get update \
 && apt-get install --yes --no-install-recommends gcc libc6-dev libffi-dev python3-dev python3-pip
WORKDIR /src
COPY requirements/build.txt requirements/runtime.txt ./
# pip compiles the bytecode now, which the agent cannot do on a read-only filesystem.
RUN python3 -m venv --without-pip /opt/build \
 && python3 -m venv --without-pip /opt/cgwatch \
 && pip --python /opt/build/bin/python install --no-cache-dir --require-hashes --requirement build.txt \
 && pip --python /opt/cgwatch/bin/python install --no-cache-dir --require-hashes --requirement runtime.txt
COPY pyproject.toml setup.py README.md LICENSE ./
COPY native native
COPY agent agent
RUN pip --python /opt/build/bin/python wheel --no-cache-dir --no-index --no-deps --no-build-isolation . \
 && pip --python /opt/cgwatch/bin/python install --no-cache-dir --no-index ./cgwatch-*.whl

FROM python
COPY --from=build /opt/cgwatch /opt/cgwatch
ENV PATH=/opt/cgwatch/bin:$PATH
# Not 65534, which many workloads use: with hostPID, a process may signal those of its own uid.
USER 19780:19780
EXPOSE 19780
ENTRYPOINT ["cgwatch"]
CMD ["run"]
