FROM python:3.13-slim AS build
RUN python -m venv /opt/molclustdb
COPY pyproject.toml README.md /source/
COPY molclustdb /source/molclustdb
COPY migrations /source/migrations
COPY sql /source/sql
RUN /opt/molclustdb/bin/pip install --no-cache-dir "/source[dask]"

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home molclustdb \
    && install --directory --owner molclustdb /home/molclustdb/.cache
COPY --from=build /opt/molclustdb /opt/molclustdb
ENV PATH=/opt/molclustdb/bin:$PATH
USER 10001
WORKDIR /home/molclustdb
HEALTHCHECK --interval=30s --timeout=15s --start-period=60s CMD ["molclustdb", "worker", "--check"]
ENTRYPOINT ["molclustdb"]
CMD ["worker"]
