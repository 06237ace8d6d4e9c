"""Prints the topic `poems` as a member of a group: python read_poems.py consumer.ini"""

import sys
from configparser import ConfigParser
from configparser import Error as ConfigError
from typing import Any

from confluent_kafka import Consumer, KafkaException


def read_settings(path: str) -> dict[str, Any]:
    parser = ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        with open(path, encoding="utf-8-sig") as file:
            parser.read_file(file)
        return {name: value.strip("\"'") for name, value in parser.items("consumer")}
    except (OSError, UnicodeError, ConfigError) as error:
        sys.exit(f"cannot read {path}: {error}")


def main(path: str) -> None:
    # An offset is committed in the background, but only once its record has been printed and stored.
    consumer = Consumer(read_settings(path) | {"enable.auto.offset.store": False})
    consumer.subscribe(["poems"])
    try:
        while True:
            message = consumer.poll(0.5)
            if message is not None and message.error():
                print(f"warning: {message.error()}", file=sys.stderr)
            elif message is not None:
                print((message.value() or b"").decode(errors="replace"), flush=True)
                consumer.store_offsets(message)
    except KeyboardInterrupt:
        pass
    finally:
        consumer.close()


if __name__ == "__main__":
    try:
        main(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))
    except KafkaException as error:
        sys.exit(f"error: {error.args[0].str()}")
    except ValueError as error:
        sys.exit(f"error: {error}")
