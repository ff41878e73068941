# From a clone: git archive HEAD | docker build -f deploy/Dockerfile -t REGISTRY/bte -
FROM python:3.11
# GKE mounts NVIDIA's driver here, and only NVIDIA's own images look for it.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
COPY . /bte
WORKDIR /bte
RUN pip install --no-cache-dir -c constraints.txt '.[cluster,cuda,s3]'
