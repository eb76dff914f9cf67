# The image for gpuledger-agent.yaml. Put gpuledger.pyz beside this file first.
FROM python:3.12-slim
RUN pip install --no-cache-dir nvidia-ml-py
COPY gpuledger.pyz /opt/gpuledger/
ENTRYPOINT ["python", "/opt/gpuledger/gpuledger.pyz"]
