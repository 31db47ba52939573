FROM docker.io/library/debian:trixie-slim AS python
RUN apt-get update \
 && apt-get install --yes --no-install-recommends python3 ca-certificates \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/* /var/cache/debconf/*-old

FROM python AS build
RUN apt-get update \
 && apt-get install --yes --no-install-recommends gcc libc6-dev libffi-dev python3-dev python3-pip
WORKDIR /src
COPY pyproject.toml setup.py README.md LICENSE ./
COPY native native
COPY agent agent
# pip compiles the bytecode now, which the agent cannot do on a read-only filesystem.
RUN python3 -m venv --without-pip /opt/cgwatch \
 && pip --python /opt/cgwatch/bin/python install --no-cache-dir .

FROM python
COPY --from=build /opt/cgwatch /opt/cgwatch
ENV PATH=/opt/cgwatch/bin:$PATH
USER 65534:65534
EXPOSE 19780
ENTRYPOINT ["cgwatch"]
CMD ["run"]
