"""Measurements, not tests: cargo build --release && PROFILE=release tests/run tests/bench_tools.py -s"""

import os
import statistics
import subprocess
import time

from cluster import BIN, ENVIRONMENT

RECORDS, ROUNDS = 2_000_000, 5


def measure(command, source=os.devnull):
    """Seconds and peak resident MiB. GNU time starts it, since a child of this process would count its memory too."""
    with open(source, "rb") as lines:
        began = time.perf_counter()
        result = subprocess.run(
            ["/usr/bin/time", "-f", "%M", *map(str, command)],
            stdin=lines,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=ENVIRONMENT,
            check=True,
        )
    return time.perf_counter() - began, int(result.stderr.split()[-1]) / 1024


def test_beside_kcat(new_cluster, tmp_path, kcat):
    cluster, lines = new_cluster(3).start(), tmp_path / "lines"
    lines.write_bytes(b"".join(b"%0100d\n" % number for number in range(RECORDS)))
    ours, theirs = ["--bootstrap-server", cluster.bootstrap, "--topic"], [kcat, "-q", "-b", cluster.bootstrap, "-t"]
    eager = ["-X", "fetch.wait.max.ms=10", "-X", "fetch.error.backoff.ms=1", "-X", "queued.min.messages=10000000"]
    runs = {
        "ottla-console-producer": lambda name: measure([BIN / "ottla-console-producer", *ours, name], lines),
        "ottla-console-consumer": lambda name: measure(
            [BIN / "ottla-console-consumer", *ours, name, "--earliest", "--max-messages", RECORDS]
        ),
        "kcat -C": lambda name: measure([*theirs, name, "-C", "-c", RECORDS]),
        "kcat -C, tuned": lambda name: measure([*theirs, name, "-C", "-c", RECORDS, *eager]),
        "kcat -P": lambda name: measure([*theirs, name, "-P", "-X", "enable.idempotence=true"], lines),
    }
    results = {name: [] for name in runs}
    for number in range(ROUNDS):
        name = cluster.create(f"round{number}", 3)
        for tool, run in runs.items():
            results[tool].append(run(name))
        cluster.admin("topic", "delete", name)
    for tool, rounds in results.items():
        rates = sorted(round(RECORDS / seconds / 1000) for seconds, _ in rounds)
        print(f"\n{tool}: {rates} thousand records a second, {max(peak for _, peak in rounds):.0f} MiB", end="")

    (tmp_path / "one").write_bytes(b"one\n")
    for tool, flags in [
        ("ottla-console-producer", []),
        ("ottla-console-consumer", ["--earliest", "--max-messages=1"]),
        ("ottla-console-consumer", ["--earliest", "--max-messages=1", "--group=g"]),
    ]:
        times = [measure([BIN / tool, *ours, "one", *flags], tmp_path / "one")[0] for _ in range(21)]
        print(f"\n{tool} {flags}, one record: {statistics.median(times) * 1000:.0f} ms", end="")
