"""What the clients did and were told: a file of JSON lines for each process.

Every event has a `kind`, its `client`, and a `time` on the monotonic clock, which all processes share.
A record is [topic, partition, offset, value], and a position is [topic, partition, offset].

  send       value                      before an input is produced; the value is CLIENT:NUMBER
  ack        record, began              its offset is null if the client was not told it
  refused    value, error
  read       group, records             under read_committed
  commit     id, group, positions       before a plain commit of offsets
  begin      id, group, positions, values   before a transaction; each value is ID=INPUT
  wrote      id, record                 an acknowledgement inside a transaction
  end        id                         before a transaction is asked to commit
  committed  id                         after either kind of commit succeeded
  aborted    id                         after an abort succeeded
  offsets    group, positions, began    the group's stable offsets; negative for none
  fault      what
  calm                                  the faults are over
  final      isolation, records         a whole topic, read last of all
"""

import json
import time


class Recorder:
    def __init__(self, folder, client):
        # Unbuffered, so that a kill loses nothing that the client has acted on.
        self.client, self.file = client, (folder / f"{client}.jsonl").open("ab", buffering=0)

    def __call__(self, kind, **fields):
        event = {"kind": kind, "client": self.client, "time": time.monotonic(), **fields}
        self.file.write(json.dumps(event).encode() + b"\n")


def as_record(message):
    offset = message.offset()
    known = offset is not None and offset >= 0
    return [message.topic(), message.partition(), offset if known else None, message.value().decode()]


class History:
    """Follows the files as they grow."""

    def __init__(self, folder):
        self.folder, self.positions, self.events = folder, {}, []

    def refresh(self):
        """Gives the new events. A line that is not whole is left for later."""
        known = len(self.events)
        for path in self.folder.glob("*.jsonl"):
            with path.open("rb") as file:
                file.seek(self.positions.get(path, 0))
                whole = file.read().rpartition(b"\n")
            self.positions[path] = self.positions.get(path, 0) + len(whole[0]) + len(whole[1])
            self.events += map(json.loads, whole[0].splitlines())
        return self.events[known:]
