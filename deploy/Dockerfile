# From the root of the checkout: docker build -f deploy/Dockerfile -t fabricmgr:0.2.0 .
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY requirements requirements
RUN pip install --require-hashes --requirement requirements/build.txt \
    && python -m venv --without-pip /opt/fabricmgr \
    && pip --python /opt/fabricmgr/bin/python install --require-hashes --requirement requirements/runtime.txt
COPY . .
RUN python -m hatchling build --target wheel \
    && pip --python /opt/fabricmgr/bin/python install --no-index dist/*.whl

FROM ${BASE}
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/fabricmgr --shell /usr/sbin/nologin fabricmgr
COPY --from=build /opt/fabricmgr /opt/fabricmgr
ENV PATH=/opt/fabricmgr/bin:$PATH
USER 10001:10001
WORKDIR /var/lib/fabricmgr
EXPOSE 8470
ENTRYPOINT ["fabricmgr"]
CMD ["serve", "--host", "0.0.0.0"]
