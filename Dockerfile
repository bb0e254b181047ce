# The light install, serving the bundle mounted at /opt/clinsim/bundle. docs/serving.md has the commands.
# CI runs these lines outside Docker (.ci/light), so keep their paths relative.
FROM python:3.11-slim
WORKDIR /opt/clinsim
COPY requirements-light.txt .
RUN python -m venv light && light/bin/pip install --no-cache-dir -r requirements-light.txt fastapi uvicorn
COPY pyproject.toml README.md LICENSE source/
COPY clinsim source/clinsim
COPY distill source/distill
COPY baselines source/baselines
COPY export source/export
RUN light/bin/pip install --no-cache-dir --no-deps ./source
USER nobody
EXPOSE 8000
ENTRYPOINT ["light/bin/distill", "serve", "bundle", "--host", "0.0.0.0"]
