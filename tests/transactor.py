"""A transactional producer at the wire, in either protocol."""

from cluster import until
from wire import Connection, array, batch, pack, string


def compact(content):
    """Bytes or a string in the flexible encoding."""
    rest, length = len(content) + 1, b""
    while rest > 127:
        length, rest = length + bytes([rest & 127 | 128]), rest >> 7
    return length + bytes([rest]) + content


class Transactor:
    def __init__(self, cluster, name, topic, v2):
        self.name, self.topic, self.v2 = name, topic, v2
        self.leaders = [Connection(cluster[each["leader"]]) for each in cluster.partitions(topic)]
        self.find_coordinator(cluster)
        until(self.init, "a producer id")
        self.sequences = {}

    def find_coordinator(self, cluster):
        def find():
            asked = Connection(next(node for node in cluster.brokers if node.process))
            reader = asked.call(10, 1, string(self.name) + b"\1")
            (_, error), _, node = reader.read("ih"), reader.string(), reader.read("i")
            return not error and cluster[node].process and cluster[node]

        self.node = until(find, "a coordinator")
        self.coordinator = Connection(self.node)

    def init(self):
        _, error, self.id, self.epoch = self.coordinator.call(22, 1, string(self.name) + pack("i", 60000)).read("ihqh")
        return error == 0

    def add(self, partitions=(0,)):
        topics = array([string(self.topic) + array(pack("i", index) for index in partitions)])
        return int.from_bytes(
            self.coordinator.call(24, 2, string(self.name) + pack("qh", self.id, self.epoch) + topics).content[-2:]
        )

    def send(self, values, partition=0, epoch=None):
        epoch = self.epoch if epoch is None else epoch
        sequence = self.sequences.get((epoch, partition), 0)
        records = batch(values, producer=(self.id, epoch, sequence), attributes=0x10)
        self.sequences[epoch, partition] = sequence + len(values)
        if not self.v2:
            return self.leaders[partition].send_produce(self.topic, records, partition=partition, transaction=self.name)
        data = b"\2" + compact(self.topic.encode()) + b"\2" + pack("i", partition) + compact(records) + b"\0\0"
        self.leaders[partition].send(0, 12, b"\0" + compact(self.name.encode()) + pack("hi", -1, 20000) + data + b"\0")

    def sent(self, partition=0):
        """The error code."""
        if not self.v2:
            return self.leaders[partition].produced()[0]
        reader = self.leaders[partition].receive()
        reader.take(4 + len(self.topic))
        return reader.read("ih")[1]

    def write(self, value, **options):
        self.send([value], **options)
        return self.sent()

    def end(self, commit, epoch=None):
        """The error code."""
        fields = pack("qh?", self.id, self.epoch if epoch is None else epoch, commit)
        if not self.v2:
            return self.coordinator.call(26, 2, string(self.name) + fields).read("ih")[1]
        _, _, error, *identity = self.coordinator.call(
            26, 5, b"\0" + compact(self.name.encode()) + fields + b"\0"
        ).read("bihqh")
        if not error:
            self.id, self.epoch = identity
        return error
