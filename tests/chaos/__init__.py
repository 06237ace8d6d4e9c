"""Real nodes and real clients under random faults. `run` ties the parts together."""

INPUT, OUTPUT = "input", "output"
PARTITIONS = 3
# Groups that read both topics, named after their kind in `members.KINDS`.
READERS = ("range", "kip848")
# The group that copies the input to the output, in transactions.
PIPELINE = "pipeline"


def places(*topics):
    return [(topic, partition) for topic in topics for partition in range(PARTITIONS)]


SUBSCRIPTIONS = {PIPELINE: [INPUT]} | {group: [INPUT, OUTPUT] for group in READERS}
