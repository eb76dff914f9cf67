# The server image. Build it from the repository's root: see docs/deployment.md.
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/gpuledger \
    && /opt/gpuledger/bin/pip install --no-cache-dir -c /source/constraints.txt '/source[all]'

FROM python:3.11-slim
# The fonts are for Chinese, Japanese and Korean names in the PDFs.
RUN apt-get update \
    && apt-get install -y --no-install-recommends fonts-noto-cjk tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /tmp --no-create-home gpuledger \
    && install -d -o gpuledger -g gpuledger /var/lib/gpuledger
COPY --from=build /opt/gpuledger /opt/gpuledger
ENV PATH=/opt/gpuledger/bin:$PATH GPULEDGER_HOME=/var/lib/gpuledger PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /tmp
# Dagster's runs are child processes, and something must reap them. With -s, tini does so even
# under hostPID, where it is not process 1.
ENTRYPOINT ["tini", "-s", "--", "gpuledger"]
CMD ["dagster", "--no-ui"]
