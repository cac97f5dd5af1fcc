# This file has not been built or run. It needs an NVIDIA driver of release 580 or later on the host.
#   docker build -t whisper-trt .
#   docker run --gpus 1 -p 127.0.0.1:9090:9090 -v whisper-trt:/cache whisper-trt --model turbo
FROM python:3.12-slim

# Triton compiles a small C launcher for each kernel. CUDA itself comes with torch's wheels.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir torch==2.11.0

COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[server,tensorrt-rtx,speakers]' \
    && useradd --create-home --uid 1000 whisper \
    && install -d -o whisper /cache

# By number, so that Kubernetes can tell that it is not root.
USER 1000
ENV HF_HOME=/cache/models WHISPER_TRT_CACHE=/cache/whisper-trt TRITON_CACHE_DIR=/cache/triton
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME /cache
EXPOSE 9090

# The first start downloads the model and builds its engines. A certificate is not made out to the loopback address.
HEALTHCHECK --start-period=20m CMD ["python", "-c", "import httpx; httpx.get(open('/tmp/whisper-trt.url').read() + '/health', verify=False, trust_env=False).raise_for_status()"]
ENTRYPOINT ["whisper-trt", "serve", "--host", "0.0.0.0", "--url-file", "/tmp/whisper-trt.url"]
