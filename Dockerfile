FROM python:3.12-slim

COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src \
    && useradd --system --create-home --home-dir /data quotamark \
    && chmod 700 /data

USER quotamark
ENV QUOTAMARK_DATA_DIR=/data
VOLUME /data
EXPOSE 8000 8001

# The proxy's own check, which needs no database.
HEALTHCHECK CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8001, timeout=5); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["quotamark"]
CMD ["serve", "--host", "0.0.0.0"]
