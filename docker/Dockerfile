# Build from the repository's root: docker build -f docker/Dockerfile -t hetplan .
FROM python:3.12-slim AS build
# Optional dependencies, such as `[cluster]` or `[cluster,openvino]`. TFLite and Ethos-U come
# without asking, on platforms that have their wheels.
ARG EXTRAS=""
COPY . /src
RUN python -m venv /opt/hetplan && /opt/hetplan/bin/pip install --no-cache-dir "/src${EXTRAS}"
RUN /opt/hetplan/bin/python /src/docker/optional_extras.py --no-cache-dir /src

FROM python:3.12-slim
RUN useradd --uid 10001 --create-home hetplan && install -d -o hetplan -g hetplan /data
COPY --from=build /opt/hetplan /opt/hetplan
# A container is reached from outside, so the service asks for HETPLAN_TOKEN before it starts.
ENV PATH="/opt/hetplan/bin:${PATH}" \
    HETPLAN_HOST=0.0.0.0 \
    HETPLAN_DATA_DIR=/data \
    ORT_DISABLE_TELEMETRY=1 \
    OPENVINO_TELEMETRY_OPTOUT=1
USER 10001
WORKDIR /home/hetplan
VOLUME /data
EXPOSE 8000
# Like `serve`, this passes over the tcp://… that a link named hetplan puts in HETPLAN_PORT.
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s CMD ["python", "-c", "import http.client as h, os; p = os.environ.get('HETPLAN_PORT', ''); c = h.HTTPConnection('127.0.0.1', int(p) if p.isdigit() else 8000, timeout=4); c.request('GET', '/v2/health/ready'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["hetplan", "serve"]
