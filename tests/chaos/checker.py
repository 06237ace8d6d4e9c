"""Judges a history, as `history` describes it. It sees nothing of the nodes."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from itertools import islice, pairwise

from chaos import INPUT, OUTPUT, READERS, SUBSCRIPTIONS, places

EXAMPLES = 5


def violations(events):
    """A few examples for each rule that is broken, by the rule's name."""
    facts = Facts(events)
    found = {rule.__name__: list(islice(rule(facts), EXAMPLES)) for rule in RULES}
    return {name: examples for name, examples in found.items() if examples}


class Facts:
    def __init__(self, events):
        self.of = defaultdict(list)
        for event in sorted(events, key=lambda event: event["time"]):
            self.of[event["kind"]].append(event)
        self.written, self.visible = (
            [tuple(record) for event in self.of["final"] if event["isolation"] == level for record in event["records"]]
            for level in ("read_uncommitted", "read_committed")
        )
        self.inputs, self.outputs = ([each for each in self.visible if each[0] == topic] for topic in (INPUT, OUTPUT))
        self.committed = {event["id"]: event["time"] for event in self.of["committed"]}
        # A transaction that was asked to commit and got no answer is in neither set: it may go either way.
        never_asked = {event["id"] for event in self.of["begin"]} - {event["id"] for event in self.of["end"]}
        self.aborted = never_asked | {event["id"] for event in self.of["aborted"]}

    def reads(self, group=None):
        return (
            tuple(each) for event in self.of["read"] if group in (None, event["group"]) for each in event["records"]
        )


def transaction_of(value):
    return value.partition("=")[0]


def acknowledged_records_are_at_their_offsets(facts):
    in_transactions = [event for event in facts.of["wrote"] if event["id"] in facts.committed]
    for acknowledgements, log in [
        (facts.of["ack"] + in_transactions, facts.visible),
        (facts.of["wrote"], facts.written),
    ]:
        offsets = {(topic, partition, value): offset for topic, partition, offset, value in log}
        for topic, partition, offset, value in (event["record"] for event in acknowledgements):
            found = offsets.get((topic, partition, value))
            if found is None or offset not in (None, found):
                yield f"{value} was acknowledged at {topic}-{partition}@{offset}, and is at {found}"


def no_record_is_there_twice(facts):
    for log in (facts.written, facts.visible):
        yield from (f"{value}: {n} times" for value, n in Counter(value for *_, value in log).items() if n > 1)


def every_record_was_sent(facts):
    sent = {event["value"] for event in facts.of["send"]}
    sent.update(value for event in facts.of["begin"] for value in event["values"])
    yield from (record for record in facts.written + facts.visible if record[3] not in sent)


def each_producers_records_are_in_order(facts):
    ranks = {event["value"]: (event["client"], rank, 0) for rank, event in enumerate(facts.of["send"])}
    for rank, event in enumerate(facts.of["begin"]):
        ranks |= {value: (event["client"], rank, index) for index, value in enumerate(event["values"])}
    for log in (facts.written, facts.visible):
        runs = defaultdict(list)
        for topic, partition, offset, value in log:
            if value in ranks:
                runs[topic, partition, ranks[value][0]].append((offset, value))
        for run in runs.values():
            for first, second in pairwise(run):
                if first[0] >= second[0] or ranks[first[1]] > ranks[second[1]]:
                    yield f"{first} comes before {second}"


def what_consumers_saw_is_in_the_final_log(facts):
    visible = set(facts.visible)
    yield from (record for record in facts.reads() if record not in visible)


def groups_skip_nothing(facts):
    for group, topics in SUBSCRIPTIONS.items():
        seen = set(facts.reads(group))
        yield from (f"{group} never read {each}" for each in facts.visible if each[0] in topics and each not in seen)


def committed_offsets_never_go_back(facts):
    """An offset may be lower than an earlier one only if a client's commit of it can have landed in between."""
    commits, known = defaultdict(list), defaultdict(list)
    for event in facts.of["commit"] + facts.of["begin"]:
        # With no answer, a commit may land at any later time.
        ended = facts.committed.get(event["id"], math.inf)
        for *place, offset in event["positions"] if event["id"] not in facts.aborted else []:
            commits[event["group"], *place, offset].append((event["time"], ended))
            known[event["group"], *place].append((event["time"], ended, offset))
    answers = [
        ((event["group"], *place), event["began"], event["time"], offset)
        for event in facts.of["offsets"]
        for *place, offset in event["positions"]
    ]
    for key, began, ended, offset in answers:
        known[key].append((began, ended, offset))
    for spans in known.values():
        spans.sort()

    for key, began, ended, offset in answers:
        landed_by = max((end for start, end in commits[*key, offset] if start < ended), default=-math.inf)
        if offset >= 0 and landed_by == -math.inf:
            yield f"{key} was at {offset}, which nobody had committed"
            continue
        first, last = (bisect_right(known[key], (time,)) for time in (landed_by, began))
        if higher := [value for _, end, value in known[key][first:last] if end < began and value > offset]:
            yield f"{key} went back from {max(higher)} to {offset} at {ended:.3f}"


def aborted_records_are_never_seen(facts):
    for records in (facts.outputs, facts.reads()):
        yield from (record for record in records if transaction_of(record[3]) in facts.aborted)


def transactions_are_all_or_nothing(facts):
    visible = {value for *_, value in facts.outputs}
    for event in facts.of["begin"]:
        count, whole = len(visible.intersection(event["values"])), len(event["values"])
        if count != whole and (count or event["id"] in facts.committed):
            yield f"{event['id']} shows {count} of its {whole} records"


def the_output_has_each_input_once(facts):
    copies = Counter(value.partition("=")[2] for *_, value in facts.outputs)
    yield from (f"{value} was copied {copies[value]} times" for *_, value in facts.inputs if copies[value] != 1)


def every_input_is_acknowledged_in_the_end(facts):
    errors = {event["value"]: event["error"] for event in facts.of["refused"]}
    acknowledged = {event["record"][3] for event in facts.of["ack"]}
    for value in (event["value"] for event in facts.of["send"] if event["value"] not in acknowledged):
        yield f"{value}: {errors.get(value, 'no answer')}"


def every_partition_takes_writes_after_the_faults(facts):
    calm = facts.of["calm"][0]["time"]
    late = {event["id"] for event in facts.of["begin"] if event["time"] > calm}
    writes = [event for event in facts.of["ack"] if event["began"] > calm]
    writes += [event for event in facts.of["wrote"] if event["id"] in late]
    yield from set(places(INPUT, OUTPUT)) - {tuple(event["record"][:2]) for event in writes}


def the_run_made_progress_among_the_faults(facts):
    first, calm = facts.of["fault"][0]["time"], facts.of["calm"][0]["time"]
    amid = {kind: [each for each in events if first < each["time"] < calm] for kind, events in facts.of.items()}
    committing = {event["group"] for event in amid.get("commit", []) if event["id"] in facts.committed}
    signs = {
        "an acknowledgement for each second": len(amid.get("ack", [])) >= calm - first,
        "a committed transaction": any(event["id"] in facts.committed for event in amid.get("begin", [])),
        "a commit by each group": committing >= set(READERS),
        "offsets of each group": {event["group"] for event in amid.get("offsets", [])} >= set(SUBSCRIPTIONS),
        "an aborted record": any(transaction_of(value) in facts.aborted for *_, value in facts.written),
    }
    yield from (f"lacks {sign}" for sign, is_there in signs.items() if not is_there)


RULES = (
    acknowledged_records_are_at_their_offsets,
    no_record_is_there_twice,
    every_record_was_sent,
    each_producers_records_are_in_order,
    what_consumers_saw_is_in_the_final_log,
    groups_skip_nothing,
    committed_offsets_never_go_back,
    aborted_records_are_never_seen,
    transactions_are_all_or_nothing,
    the_output_has_each_input_once,
    every_input_is_acknowledged_in_the_end,
    every_partition_takes_writes_after_the_faults,
    the_run_made_progress_among_the_faults,
)
