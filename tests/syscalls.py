"""A node's writes and syncs as strace saw them, and the messages in what it wrote to sockets."""

import re
from collections import defaultdict
from dataclasses import dataclass

WRITES, SYNCS = ("write", "writev", "pwrite64", "pwritev", "sendto", "sendmsg"), ("fsync", "fdatasync")
HEX = r"(?:\\x[0-9a-f]{2})"
CALL = re.compile(rf"(\w+)\(\d+<({HEX}+|TCP:\[.*?\])>(.*)\) += (\d+)")
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def strace(output):
    """A launcher. It makes each sync slow, so that a reply which does not wait for one would overtake it."""
    calls = [f"--trace={','.join(WRITES + SYNCS)}", f"--inject={','.join(SYNCS)}:delay_enter=20ms"]
    return ["strace", "-D", "-f", "-yy", "-xx", "-s", "1000000", "-o", output, *calls]


@dataclass(frozen=True)
class Call:
    """One that succeeded. strace holds a thread while it prints, so line numbers give the true order."""

    name: str
    target: str
    content: bytes
    began: int
    ended: int


def unescape(text):
    return bytes.fromhex(text.replace("\\x", ""))


def parse(trace):
    calls, unfinished = [], {}
    for number, line in enumerate(trace.splitlines()):
        (thread, text), began = line.split(maxsplit=1), number
        if text.endswith(" <unfinished ...>"):
            unfinished[thread] = number, text.removesuffix(" <unfinished ...>")
            continue
        if text.startswith("<... "):
            began, start = unfinished.pop(thread)
            text = start + text.partition(" resumed>")[2]
        if match := CALL.match(text):
            name, target, arguments, result = match.groups()
            target = target if target.startswith("TCP") else unescape(target).decode()
            content = unescape("".join(re.findall(rf'"({HEX}*)"', arguments)))[: int(result)]
            calls.append(Call(name, target, content, began, number))
    return calls


class Stream:
    """Cuts bytes into frames, each with the call that sent its first byte."""

    def __init__(self, header_length, body_length):
        self.header_length, self.body_length, self.held, self.first = header_length, body_length, b"", None

    def feed(self, content, call):
        self.first, self.held = self.first if self.held else call, self.held + content
        while len(self.held) >= (end := self.header_length + self.body_length(self.held)):
            yield self.first, self.held[: self.header_length], self.held[self.header_length : end]
            self.first, self.held = call, self.held[end:]


def kafka_responses(calls, target):
    stream = Stream(4, lambda held: int.from_bytes(held[:4]))
    return [
        (first, body) for call in calls if call.target == target for first, _, body in stream.feed(call.content, call)
    ]


def grpc_messages(calls, ends):
    """What was sent on the connections whose description holds one of the ends."""
    connections = defaultdict(lambda: Stream(9, lambda held: int.from_bytes(held[:3])))
    streams = defaultdict(lambda: Stream(5, lambda held: int.from_bytes(held[1:5])))
    for call in calls:
        if any(end in call.target for end in ends):
            if call.content.startswith(HTTP2_PREFACE):
                connections.pop(call.target, None)
            for first, header, body in connections[call.target].feed(call.content.removeprefix(HTTP2_PREFACE), call):
                is_data, stream_id = header[3] == 0, header[5:]
                if is_data:
                    for sender, _, message in streams[call.target, stream_id].feed(body, first):
                        yield sender, Protobuf(message)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


class Protobuf:
    """A message without its schema. `message[tag]` is a number or bytes, and 0 if absent."""

    def __init__(self, content):
        self.content, self.position, self.fields = content, 0, defaultdict(list)
        while self.position < len(content):
            tag, kind = divmod(self.number(), 8)
            self.fields[tag].append(self.number() if kind == 0 else self.take({1: 8, 5: 4}.get(kind) or self.number()))

    def take(self, length):
        self.position += length
        return self.content[self.position - length : self.position]

    def number(self):
        byte = self.take(1)[0]
        return byte if byte < 128 else byte & 127 | self.number() << 7

    def __getitem__(self, tag):
        return (self.fields[tag] or [0])[-1]

    def nested(self, tag):
        return [Protobuf(each) for each in self.fields[tag] if isinstance(each, bytes)]
