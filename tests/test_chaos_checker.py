"""The checker passes a sound history, and names what is wrong with a doctored one."""

import pytest

from chaos import INPUT, OUTPUT, PIPELINE, READERS
from chaos.checker import RULES, violations


class Story:
    """Twelve inputs, copied three at a time: t0 aborts, t1 to t4 commit, and t2 never hears that it did."""

    def __init__(self):
        self.events, self.written, self.visible = [], [], []
        self.add("fault", what="kill")
        self.copy("t0", self.produce(0), "aborted")
        self.copy("t1", self.visible[:3], "committed")
        self.copy("t2", self.produce(1), None)
        self.copy("t3", self.produce(2), "committed")
        self.add("calm")
        self.copy("t4", self.produce(3), "committed")
        self.add("final", isolation="read_uncommitted", records=self.written)
        self.add("final", isolation="read_committed", records=self.visible)

    def now(self):
        return len(self.events) / 100

    def add(self, kind, **fields):
        self.events.append({"kind": kind, "client": "client", "time": self.now(), **fields})

    def append(self, topic, partition, value):
        self.written.append([topic, partition, sum(each[:2] == [topic, partition] for each in self.written), value])
        return self.written[-1]

    def produce(self, offset):
        for partition in range(3):
            began, value = self.now(), f"p:{offset * 3 + partition}"
            self.add("send", value=value)
            self.visible.append(self.append(INPUT, partition, value))
            self.add("ack", record=list(self.visible[-1]), began=began)
        return self.visible[-3:]

    def copy(self, name, inputs, outcome):
        positions = [[topic, partition, offset + 1] for topic, partition, offset, _ in inputs]
        outputs = [self.append(OUTPUT, partition, f"{name}={value}") for _, partition, _, value in inputs]
        self.add("read", group=PIPELINE, records=[list(each) for each in inputs])
        self.add("begin", id=name, group=PIPELINE, positions=positions, values=[each[3] for each in outputs])
        for record in outputs:
            self.add("wrote", id=name, record=list(record))
        if outcome == "aborted":
            return self.add("aborted", id=name)
        self.add("end", id=name)
        if outcome:
            self.add(outcome, id=name)
        self.visible += outputs
        self.ask(PIPELINE, positions)
        for group in READERS:
            self.add("read", group=group, records=[list(each) for each in inputs + outputs])
            self.commit(f"{group}/{name}", group, positions)
            self.ask(group, positions)

    def commit(self, name, group, positions):
        self.add("commit", id=name, group=group, positions=positions)
        self.add("committed", id=name)

    def ask(self, group, positions):
        self.add("offsets", group=group, positions=positions, began=self.now() - 0.001)

    def find(self, value):
        return next(record for record in self.written if record[3] == value)

    def lose(self, value):
        self.visible.remove(self.find(value))
        self.written.remove(self.find(value))

    def show(self, topic, value):
        self.visible.append(self.append(topic, 0, value))

    def swap(self, first, second):
        """As if the broker had reordered them, and told the producer so."""
        for record in [*self.written, *(event["record"] for event in self.events if event["kind"] == "ack")]:
            record[3] = {first: second, second: first}.get(record[3], record[3])

    def forget(self, **fields):
        self.events = [event for event in self.events if not fields.items() <= event.items()]

    def copy_again(self):
        self.copy("t5", [self.find("p:0")], "committed")


DOCTORED = {
    "loss": (lambda s: s.lose("p:4"), "acknowledged_records_are_at_their_offsets"),
    "moved": (lambda s: s.find("p:9").__setitem__(2, 7), "acknowledged_records_are_at_their_offsets"),
    "duplicate": (lambda s: s.show(INPUT, "p:9"), "no_record_is_there_twice"),
    "invented": (lambda s: s.show(INPUT, "p:99"), "every_record_was_sent"),
    "reorder": (lambda s: s.swap("p:0", "p:3"), "each_producers_records_are_in_order"),
    "dirty read": (
        lambda s: s.add("read", group="range", records=[[INPUT, 0, 1, "p:0"]]),
        "what_consumers_saw_is_in_the_final_log",
    ),
    "skipped": (lambda s: s.forget(kind="read", group="kip848"), "groups_skip_nothing"),
    "offset back": (lambda s: s.ask("range", [[INPUT, 0, 3]]), "committed_offsets_never_go_back"),
    "offset gone": (lambda s: s.ask("range", [[INPUT, 0, -1001]]), "committed_offsets_never_go_back"),
    "offset invented": (lambda s: s.ask("range", [[INPUT, 0, 9]]), "committed_offsets_never_go_back"),
    "aborted visible": (lambda s: s.visible.append(s.find("t0=p:0")), "aborted_records_are_never_seen"),
    "aborted read": (
        lambda s: s.add("read", group="range", records=[s.find("t0=p:0")]),
        "aborted_records_are_never_seen",
    ),
    "half of a commit": (lambda s: s.visible.remove(s.find("t1=p:0")), "transactions_are_all_or_nothing"),
    "half of an unknown": (lambda s: s.visible.remove(s.find("t2=p:3")), "transactions_are_all_or_nothing"),
    "copied twice": (Story.copy_again, "the_output_has_each_input_once"),
    "not copied": (lambda s: [s.lose(f"t2=p:{n}") for n in (3, 4, 5)], "the_output_has_each_input_once"),
    "unanswered": (lambda s: s.add("send", value="p:12"), "every_input_is_acknowledged_in_the_end"),
    "stuck": (lambda s: s.forget(kind="wrote", id="t4"), "every_partition_takes_writes_after_the_faults"),
    "idle": (lambda s: s.forget(kind="committed"), "the_run_made_progress_among_the_faults"),
}


def test_a_sound_history_passes():
    assert violations(Story().events) == {}


def test_an_offset_may_go_back_when_a_client_commits_a_lower_one():
    story = Story()
    story.commit("rewind", "range", [[INPUT, 0, 3]])
    story.ask("range", [[INPUT, 0, 3]])
    assert violations(story.events) == {}


@pytest.mark.parametrize("case", DOCTORED)
def test_a_doctored_history_fails(case):
    story, (doctor, rule) = Story(), DOCTORED[case]
    doctor(story)
    assert rule in violations(story.events)


def test_every_rule_has_a_doctored_history():
    assert {rule for _, rule in DOCTORED.values()} == {rule.__name__ for rule in RULES}
