FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY filters filters
COPY gateway gateway
COPY bench bench
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --quiet --no-cache-dir --constraint constraints.txt '.[redis]'

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin handoff \
    && install --directory --owner handoff --group handoff --mode 0700 /data
COPY --from=build /opt/venv /opt/venv
# HANDOFF_DATA lets `docker exec CONTAINER handoff-gateway agents add NAME` find the data.
ENV PATH=/opt/venv/bin:$PATH HANDOFF_DATA=/data PYTHONUNBUFFERED=1
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
VOLUME /data
EXPOSE 8765
HEALTHCHECK --interval=10s --timeout=5s --start-period=15s \
    CMD ["python3", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8765, timeout=4); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["handoff-gateway"]
CMD ["serve", "--host", "0.0.0.0", "--data", "/data"]
