"""Enough of the protocol to send what no client would, in versions without tagged fields."""

import socket
import struct
import time
from types import SimpleNamespace

from crc32c import crc32c


def pack(layout, *values):
    return struct.pack(">" + layout, *values)


def string(text):
    return pack("h", -1) if text is None else pack("h", len(text.encode())) + text.encode()


def blob(content):
    return pack("i", len(content)) + content


def array(items):
    items = list(items)
    return pack("i", len(items)) + b"".join(items)


def varint(number):
    rest, encoded = (number << 1) ^ (number >> 63), b""
    while rest > 127:
        encoded, rest = encoded + bytes([rest & 127 | 128]), rest >> 7
    return encoded + bytes([rest])


def batch(values, *, key=None, count=None, producer=(-1, -1, -1), attributes=0, compress=bytes, timestamp=None):
    """`producer` is an id, an epoch and a sequence number."""
    records = b""
    for index, value in enumerate(values):
        fields = b"".join(varint(-1) if field is None else varint(len(field)) + field for field in (key, value))
        record = b"\0\0" + varint(index) + fields + b"\0"
        records += varint(len(record)) + record
    count, timestamp = count or len(values), timestamp or int(time.time() * 1000)
    covered = pack("hiqqqhii", attributes, count - 1, timestamp, timestamp, *producer, count) + compress(records)
    return pack("qiibI", 0, len(covered) + 9, -1, 2, crc32c(covered)) + covered


def headers(batches):
    """The header of each batch in a segment or a fetch."""
    found = []
    while batches:
        offset, length, epoch, _, _, attributes, delta = struct.unpack_from(">qiibIhi", batches)
        count = struct.unpack_from(">i", batches, 57)[0]
        found.append(
            SimpleNamespace(offset=offset, end=offset + delta + 1, epoch=epoch, codec=attributes & 7, count=count)
        )
        batches = batches[12 + length :]
    return found


class Reader:
    def __init__(self, content):
        self.content, self.position = content, 0

    def take(self, length):
        assert self.position + length <= len(self.content), "the message ends too early"
        self.position += length
        return self.content[self.position - length : self.position]

    def read(self, layout):
        values = struct.unpack(">" + layout, self.take(struct.calcsize(">" + layout)))
        return values if len(values) > 1 else values[0]

    def string(self):
        length = self.read("h")
        return None if length < 0 else self.take(length).decode()

    def blob(self):
        return self.take(self.read("i"))

    def array(self, item):
        return [item() for _ in range(self.read("i"))]


class Connection:
    def __init__(self, node):
        host, port = node.address.split(":")
        self.socket = socket.create_connection((host, int(port)), timeout=30)

    def send(self, api, version, body):
        self.socket.sendall(blob(pack("hhi", api, version, 7) + string("wire") + body))

    def receive(self):
        length = struct.unpack(">i", self.exactly(4))[0]
        reader = Reader(self.exactly(length))
        assert reader.read("i") == 7
        return reader

    def exactly(self, length):
        content = bytearray()
        while len(content) < length:
            content += (part := self.socket.recv(length - len(content)))
            if not part:
                raise ConnectionError("closed")
        return bytes(content)

    def call(self, api, version, body):
        self.send(api, version, body)
        return self.receive()

    def is_closed(self):
        try:
            return self.socket.recv(1) == b""
        except ConnectionError:
            return True

    def send_produce(self, topic, records, acks=-1, partition=0, timeout_ms=20000, version=7, transaction=None):
        data = array([string(topic) + array([pack("i", partition) + blob(records)])])
        self.send(0, version, string(transaction) + pack("hi", acks, timeout_ms) + data)

    def produced(self):
        """The error code and the offset."""
        reader = self.receive()
        reader.read("i"), reader.string(), reader.read("ii")
        return reader.read("hq")

    def produce(self, topic, records, **options):
        self.send_produce(topic, records, **options)
        return self.produced()

    def send_fetch(
        self,
        topic,
        offsets,
        *,
        wait_ms=0,
        min_bytes=1,
        limit=1 << 20,
        total=1 << 26,
        session=(0, -1),
        epoch=-1,
        forget=(),
    ):
        partitions = [pack("iiqqi", partition, epoch, offset, -1, limit) for partition, offset in offsets.items()]
        forgotten = array([string(topic) + array(pack("i", partition) for partition in forget)])
        fixed = pack("iiiibii", -1, wait_ms, min_bytes, total, 1, *session)
        self.send(1, 11, fixed + array([string(topic) + array(partitions)]) + forgotten + string(""))

    def fetched(self):
        reader, partitions = self.receive(), {}

        def partition():
            index, error, end, stable, start = reader.read("ihqqq")
            aborted = reader.array(lambda: reader.read("qq"))
            reader.read("i")
            partitions[index] = SimpleNamespace(
                error=error, end=end, stable=stable, start=start, aborted=aborted, records=reader.blob()
            )

        _, error, session = reader.read("ihi")
        reader.array(lambda: (reader.string(), reader.array(partition)))
        return SimpleNamespace(error=error, session=session, partitions=partitions)

    def fetch(self, topic, offsets, **options):
        self.send_fetch(topic, offsets, **options)
        return self.fetched()

    def epoch_end(self, topic, epoch):
        """The error code, the epoch and its end."""
        reader = self.call(23, 2, array([string(topic) + array([pack("iii", 0, -1, epoch)])]))
        reader.read("ii"), reader.string(), reader.read("i")
        error, _, found, end = reader.read("hiiq")
        return error, found, end

    def new_producer_id(self):
        _, error, producer_id, _ = self.call(22, 1, string(None) + pack("i", 0)).read("ihqh")
        assert error == 0
        return producer_id
