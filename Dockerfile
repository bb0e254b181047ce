# clinsim-runtime, serving the bundle mounted at /opt/clinsim/bundle. docs/serving.md has the commands.
# CI runs these lines outside Docker (.ci/light), so keep their paths relative.
FROM python:3.11-slim
WORKDIR /opt/clinsim
COPY constraints.txt ./
COPY packaging/runtime source/packaging/runtime
COPY clinsim source/clinsim
# Every version is pinned to the tested one: the server extends uvicorn's internals.
RUN python -m venv light && light/bin/pip install --no-cache-dir -c constraints.txt "./source/packaging/runtime[serve]"
# Kubernetes can tell only from a number that this is not root.
USER 65534:65534
EXPOSE 8000
# On this address it starts only with CLINSIM_API_KEY or --no-auth.
ENTRYPOINT ["light/bin/distill", "serve", "bundle", "--host", "0.0.0.0"]
