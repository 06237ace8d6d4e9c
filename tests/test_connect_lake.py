"""The lake sink's files, as pyarrow and fastavro read them."""

import io
import json
import random
import threading
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import fastavro
import pyarrow.dataset
import pytest

from cluster import until
from connect import Connectors, files_under, rows_in, rows_of
from load import write_all
from registry import Registry, record
from servers import SeaweedFS
from stand_ins import WebHdfs

SOON = {"rotate.schedule.interval.ms": 200}
CODECS = {
    "parquet": ["snappy", "gzip", "zstd", "none"],
    "avro": ["snappy", "deflate", "zstandard", "null"],
    "orc": ["snappy", "zlib", "zstd", "none"],
}


def logical(base, name, **more):
    return {"type": base, "logicalType": name, **more}


STOP = record("Stop", name="string", waits={"type": "array", "items": ["null", "int"]})
RICH = record(
    id="long",
    flag=["null", "boolean"],
    small="int",
    single="float",
    double=["null", "double"],
    raw="bytes",
    price=logical("bytes", "decimal", precision=38, scale=3),
    day=logical("int", "date"),
    clock=logical("long", "time-micros"),
    instant=logical("long", "timestamp-micros"),
    local=["null", logical("long", "local-timestamp-millis")],
    stops=["null", {"type": "array", "items": STOP}],
    tags={"type": "map", "values": ["null", "Stop"]},
    never=["null", "string"],
)


def rich_rows(count):
    chance = random.Random(1)

    def maybe(value):
        return chance.choice([None, value, value])

    def stop():
        return {
            "name": "é" * chance.randrange(3),
            "waits": [maybe(chance.randrange(3)) for _ in range(chance.randrange(3))],
        }

    for number in range(count):
        instant = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=chance.randrange(-(1 << 51), 1 << 52))
        yield {
            "id": number if number % 500 < 400 else chance.choice([-(1 << 63), (1 << 63) - 1, chance.getrandbits(50)]),
            "flag": maybe(number % 3 == 0),
            "small": number // 200 - 2,
            "single": number / 4,
            "double": maybe(chance.random()),
            "raw": chance.randbytes(chance.randrange(300)),
            "price": Decimal(f"{chance.randrange(-(10**37), 10**37) >> chance.randrange(120)}e-3"),
            "day": date(1960, 1, 1) + timedelta(number * 9),
            "clock": time(number % 24, 2, 3, number),
            "instant": instant,
            "local": maybe(instant.replace(tzinfo=None, microsecond=number % 1000 * 1000)),
            "stops": maybe([stop() for _ in range(chance.randrange(3))]),
            "tags": {f"k{at}": maybe(stop()) for at in range(chance.randrange(3))},
            "never": None,
        }


def as_avro(connect, topic, schema, rows):
    prefix, parsed = (
        b"\0" + Registry(connect[1]).register(f"{topic}-value", schema).to_bytes(4),
        fastavro.parse_schema(schema),
    )
    for row in rows:
        fastavro.schemaless_writer(output := io.BytesIO(), parsed, row)
        yield {"value": prefix + output.getvalue()}


def as_json(rows, **more):
    return [{"value": json.dumps(row), **more} for row in rows]


def landed(connect, folder, count):
    def files():
        found = files_under(connect.files / folder / "topics")
        return len(rows_of(found)) >= count and found

    return connect.wait(files, f"{count} rows in {folder}")


@pytest.mark.parametrize("form", CODECS)
def test_every_type_comes_back_under_every_codec(connect, topic, form):
    rows = list(rich_rows(2500))
    write_all(connect.bootstrap, connect.create(topic), as_avro(connect, topic, RICH, rows))
    for codec in CODECS[form]:
        own = {"format.class": form, f"{form}.codec": codec, "flush.size": len(rows)}
        connect.connector(topic + codec, "LakeSink", topics=topic, folder=topic + codec, **own)
    if form == "orc":
        rows = [row | {"clock": row["clock"].isoformat().rstrip("0").removesuffix(".")} for row in rows]
    sizes = []
    for codec in CODECS[form]:
        [(name, content)] = landed(connect, topic + codec, len(rows)).items()
        for found, row in zip(rows_in(name, content), rows, strict=True):
            assert found == row
        sizes.append(len(content))
    assert max(sizes[:3]) < sizes[3]


@pytest.mark.parametrize("form", CODECS)
def test_a_large_file_has_several_groups_and_rolls_by_size(connect, topic, form):
    chance = random.Random(2)
    rows = [{"n": number, "pad": chance.randbytes(20_000).hex()} for number in range(600)]
    write_all(connect.bootstrap, connect.create(topic), as_json(rows))
    own = {"format.class": form, f"{form}.codec": CODECS[form][3], "file.max.bytes": 20_000_000, "flush.size": 501}
    connect.connector(topic, "LakeSink", topics=topic, folder=topic, **own)
    found = rows_of(landed(connect, topic, 1))
    assert 490 <= len(found) <= 500 and found == rows[: len(found)]


def test_a_new_schema_has_a_new_file(connect, topic):
    old, new = record(n="int"), record(n="int", more=("string", ""))
    records = [*as_avro(connect, topic, old, [{"n": 1}]), *as_avro(connect, topic, new, [{"n": 2, "more": "x"}])]
    plain = as_json([{"a": 1, "b": None}, {"a": 1.5, "c": {"d": [1]}}])
    write_all(
        connect.bootstrap, connect.create(topic), [*records, {"key": "gone"}, records[0], *plain, {"value": "text"}]
    )
    connect.connector(topic, "S3SinkConnector", topics=topic, folder=topic, flush__size=6)
    files = landed(connect, topic, 6)
    assert [name.split("+")[:3] for name in files] == [
        [f"{topic}/partition=0/{topic}", "0", f"{at:010}"] for at in [0, 1, 4, 6]
    ]
    assert [rows_in(*file) for file in files.items()] == [
        [{"n": 1}, {"n": 1}],
        [{"n": 2, "more": "x"}],
        [{"a": 1.0, "c": None}, {"a": 1.5, "c": {"d": [1]}}],
        [{"value": "text"}],
    ]


def test_folders_go_by_a_field_or_by_time(connect, topic):
    cities = ["Oslo", "../../up", "a b=c%", None]
    rows = [
        {"n": at, "to": {"city": city}, "at": f"2026-01-0{at + 1}T23:40:00-01:00"} for at, city in enumerate(cities)
    ]
    # Retention would remove records from 1970 at its next round.
    connect.create(topic, settings={"retention.ms": -1})
    write_all(connect.bootstrap, topic, as_json(rows, timestamp=86_400_000))
    layouts = {
        "field": {"partitioner.class": "FieldPartitioner", "partition.field.name": "to.city"},
        "daily": {"partitioner.class": "io.confluent.connect.storage.partitioner.DailyPartitioner"},
        "own": {"partitioner.class": "TimeBasedPartitioner", "path.format": "'at'=YYYY-MM-dd_HH.mm"},
    }
    layouts["own"] |= {"timestamp.extractor": "RecordField", "timestamp.field": "at", "partition.duration.ms": 900_000}
    found = {}
    for name, own in layouts.items():
        connect.connector(topic + name, "LakeSink", topics=topic, folder=topic + name, flush__size=4, **own)
        landed(connect, topic + name, 4)
        dataset = pyarrow.dataset.dataset(
            connect.files / (topic + name) / "topics" / topic, partitioning="hive", format="parquet"
        )
        found[name] = (
            sorted(dataset.to_table().to_pylist(), key=lambda row: row["n"]) if name != "own" else dataset.files
        )
    assert [row["to.city"] for row in found["field"]] == cities
    assert {(row["year"], row["month"], row["day"]) for row in found["daily"]} == {(1970, 1, 2)}
    assert [path.split("/")[-2] for path in found["own"]] == [f"at=2026-01-0{day}_00.30" for day in range(2, 6)]


def test_s3_under_tls_loses_nothing_while_it_refuses(connect, topic):
    rows = [{"n": number, "kind": f"a+b {number % 2}"} for number in range(100)]
    write_all(connect.bootstrap, connect.create(topic, 2), as_json(rows))
    with SeaweedFS() as s3:
        own = {"store.url": f"https://127.0.0.1:{s3.secure_port}", "aws.secret.access.key": "wrong"}
        own |= {"partitioner.class": "FieldPartitioner", "partition.field.name": "kind", **SOON}
        name = connect.example("lake-sink", topic, topics=topic, **own)
        connect.task(name, "RESTARTING", "ssl.truststore.certificates")
        connect.update(name, ssl__truststore__certificates=s3.ca)
        connect.task(name, "RESTARTING", "credentials")
        connect.update(name, aws__secret__access__key="change-me")
        connect.task(name, saying='"records": 100')
        assert sorted(rows_of(s3.files("topics")), key=lambda row: row["n"]) == rows
        assert {name.split("/")[1] for name in s3.names("topics")} == {"kind=a%2Bb%200", "kind=a%2Bb%201"}


def numbers_in(hdfs, topic):
    return sorted(row["n"] for row in rows_of(hdfs.files(f"/data/topics/{topic}/")))


def hdfs_sink(cluster, hdfs, topic, **more):
    own = {"hdfs.url": f"{hdfs.url}/data", "hdfs.user": "ottla", "errors.retry.delay.max.ms": 100, **more}
    return cluster.connector(
        topic,
        "HdfsSinkConnector",
        topics=topic,
        partitioner__class="FieldPartitioner",
        partition__field__name="odd",
        **own,
    )


def counted(numbers):
    return as_json({"n": number, "odd": number % 2} for number in numbers)


def test_each_record_lands_once_whichever_step_fails(connect, topic):
    write_all(connect.bootstrap, connect.create(topic), counted(range(200)))
    with WebHdfs() as hdfs:
        chance, failed = random.Random(3), set()
        hdfs.before = lambda operation, _: chance.random() < 0.12 and (failed.add(operation) or 503)
        name = hdfs_sink(connect, hdfs, topic, flush__size=10)
        connect.wait(lambda: set(numbers_in(hdfs, topic)) == set(range(200)), "every record", 120)
        hdfs.before = lambda *_: None
        connect.admin("connector", "restart", name)
        write_all(connect.bootstrap, topic, counted(range(200, 210)))
        connect.wait(lambda: 209 in numbers_in(hdfs, topic) and not hdfs.files("/data/topics/_staging"), "a tidy end")
        assert numbers_in(hdfs, topic) == list(range(210))
        assert failed >= {"CREATE", "RENAME", "MKDIRS"}


@pytest.mark.parametrize("step", ["CREATE", "RENAME"])
def test_a_frozen_task_adds_no_second_copy(new_cluster, step):
    cluster, arrived, thaw = new_cluster(3, kind=Connectors).start(), threading.Event(), threading.Event()

    def hold_the_first(operation, _):
        if operation == step and not arrived.is_set():
            arrived.set()
            thaw.wait(90)

    with WebHdfs() as hdfs:
        hdfs.before = hold_the_first
        name = hdfs_sink(cluster, hdfs, cluster.create("t"), flush__size=10)
        frozen = cluster[cluster.task(name)["node"]]
        write_all(cluster.bootstrap, "t", counted(range(20)))
        assert arrived.wait(60)
        frozen.pause()
        until(lambda: numbers_in(hdfs, "t") == list(range(20)), "the successor to finish", 60)
        thaw.set()
        frozen.resume()
        write_all(cluster.start().bootstrap, "t", counted(range(20, 30)))
        cluster.admin("connector", "restart", name)
        cluster.wait(lambda: {28, 29} <= set(numbers_in(hdfs, "t")), "more records")
        assert numbers_in(hdfs, "t") == list(range(30))
