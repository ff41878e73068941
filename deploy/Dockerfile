# From a clone: git archive HEAD | docker build -f deploy/Dockerfile -t REGISTRY/bte -
FROM python:3.11
COPY . /bte
WORKDIR /bte
RUN pip install --no-cache-dir -c constraints.txt '.[cluster,cuda,s3]'
