ARG RUST_IMAGE=rust:1.95
FROM ${RUST_IMAGE} AS builder
COPY . /source
RUN /source/deploy/build-static /out

# deploy/up takes everything from the next line on, behind binaries that were built on the host.
FROM scratch
COPY --from=builder /out/bin /bin
# A new volume takes its owner from this folder.
COPY --from=builder --chown=65532:65532 /out/data /data
USER 65532:65532
ENV PATH=/bin OTTLA_DATA_DIR=/data
EXPOSE 9092 9093 8081
ENTRYPOINT ["ottla"]
CMD ["--listen", "0.0.0.0:9092", "--http-listen", "0.0.0.0:8081"]
