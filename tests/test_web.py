"""The web console, used as a person would."""

import json
import re
import subprocess
import sys

from confluent_kafka import Consumer, TopicPartition
from playwright.sync_api import expect

import registry
from cluster import BIN, ENVIRONMENT, until
from connect import Connectors
from load import QUIET, read_all, write_all
from members import SETTINGS, Member, poll_until
from test_poison import crash_until, fill, obstacles

REFUSED = "status of 422"
WITH_TOOLS = {"PATH": f"{BIN}:{ENVIRONMENT['PATH']}"}


def commit(cluster, group, topic, offset):
    consumer = Consumer({"bootstrap.servers": cluster.bootstrap, "group.id": group} | QUIET)
    consumer.commit(offsets=[TopicPartition(topic, 0, offset)], asynchronous=False)
    consumer.close()


def test_from_an_empty_cluster_to_decoded_records_their_schema_and_a_groups_lag(new_cluster, console):
    cluster = new_cluster(3, SETTINGS, kind=Connectors).start()
    tab = console(cluster[1], "/")
    tab.sees("No topics yet", "3 of 3", "Nothing is wrong.")
    tab.look("overview-empty")
    for section, text in [("Groups", "No groups yet"), ("Schemas", "Give your records"), ("Access", "Security is off")]:
        tab.press(section)
        tab.sees(text)
        tab.look(f"{section.lower()}-empty")
    tab.press("Overview")
    tab.press("Create a topic")
    tab.enter({"Name": "orders", "Partitions": 3, "Settings": "retention.ms = 86400000\n"})
    tab.look("topic-create")
    tab.press("Create")
    tab.sees("No records")
    assert cluster.admin("topic", "describe", "orders")["config"] == {"retention.ms": "86400000"}

    tab.press("Connectors")
    tab.press("Generate sample data")
    tab.enter({"Poems": True})
    tab.sees('"title"')
    tab.enter({"Orders": True, "Avro": True, "Records a second": 50})
    tab.sees('"orderid"')
    tab.look("samples")
    tab.press("Start")
    expect(tab.rows("Records").nth(30)).to_contain_text(re.compile('Avro {.*"orderid":'))
    tab.look("records")
    tab.press("Live tail")
    tab.rows("Records").first.get_by_role("button").click()
    tab.sees('"orderid": ', "schema 1")
    tab.look("record")
    tab.press("Raw bytes")
    tab.sees("0000  00 00 00 00 01")
    tab.press("Its schema")
    tab.press("orders-value")
    tab.sees('"name": "orderid"', "backward")

    member = Member(cluster.bootstrap, "billing", "orders", "range", {"client.id": "biller"})
    poll_until([member], lambda: len({record.partition() for record in member.records}) == 3, "records")
    member.consumer.commit(asynchronous=False)
    tab.press("Groups")
    expect(tab.rows("groups").locator("td").nth(4)).to_have_text(re.compile(r"^[1-9][\d,]*$"))
    tab.look("groups")
    tab.press("billing")
    tab.sees("biller at 127.0.0.1", "orders: 0, 1, 2", re.compile(r"\(biller at 127.0.0.1\) joined"))
    expect(tab.front.locator(".chart path.line").first).to_have_attribute("d", re.compile("(L[^L]+){4}"))
    tab.look("group")
    member.close()

    tab.press("Overview")
    tab.sees(re.compile(r"RecordsIn [1-9][\d.]*/s"))
    tab.look("overview")
    tab.press("Topics")
    tab.sees(re.compile(r"\d KiB"))
    tab.look("topics")
    tab.press("Connectors")
    tab.sees("running")
    tab.look("connectors")
    tab.press("orders-samples")
    for command, state in [("Pause", "paused"), ("Resume", "running"), ("Restart", "running")]:
        tab.press(command)
        expect(tab.rows("Tasks")).to_contain_text(state)
    tab.look("connector")
    tab.page.go_back()
    tab.sees("New connector")


def test_a_topic_is_configured_grown_and_deleted_only_by_name(shared, topic, console):
    write_all(shared.bootstrap, shared.create(topic, 3), [{"value": "x", "partition": 0}] * 7)
    tab = console(shared[2], f"/topics/{topic}/settings", expects=[REFUSED])
    tab.press("Edit retention.ms")
    tab.enter({"Value": "soon"})
    tab.press("Save")
    tab.sees('not "soon"')
    tab.enter({"Value": 3_600_000})
    tab.press("Save")
    tab.sees("This keeps less than now")
    tab.confirm(topic, "Save")
    expect(tab.rows("Settings").first).to_contain_text("retention.ms own3600000 60 min")
    tab.look("topic-settings")

    tab.press("Grow")
    tab.enter({"Partitions": 7})
    tab.press("Check")
    tab.sees("6 and 9")
    tab.enter({"Partitions": 6})
    tab.press("Check")
    tab.confirm(topic, "Grow")
    expect(tab.rows("Partitions").get_by_text("leader", exact=True)).to_have_count(6)
    expect(tab.rows("Partitions").get_by_text("in sync")).to_have_count(12)
    tab.sees("It grew in order from 3 to 6")
    tab.look("topic-partitions")

    tab.press("Delete")
    tab.sees("in 7 records")
    tab.enter({f"Type {topic} to confirm": "another"})
    tab.press("Delete")
    tab.sees("not the name")
    tab.look("topic-delete")
    assert len(shared.partitions(topic)) == 6
    tab.confirm(topic, "Delete")
    tab.open(f"/topics/{topic}").sees("Try again")
    tab.look("topic-gone")


def test_records_are_browsed_from_any_place_and_searched(shared, topic, console):
    first_ms, count = 1_800_000_000_000 - 10**10, 3000
    records = [
        {"key": f"k{n % 1000}", "value": f"v{n}", "partition": n % 7 % 3, "timestamp": first_ms + n}
        | {"headers": {"hundred": str(n // 100)} if n % 100 == 0 else {}}
        for n in range(count)
    ]
    write_all(shared.bootstrap, shared.create(topic, 4, {"retention.ms": -1}), records)
    tab = console(shared[1], f"/topics/{topic}", expects=[REFUSED])

    def show(choices, numbers):
        tab.enter(choices)
        tab.press("Show")
        expect(tab.front.locator("progress")).to_have_count(0)
        assert tab.column("Records", 5, len(numbers)) == [f"v{n}" for n in numbers]

    show({}, range(count - 1, count - 51, -1))
    for pages in range(2, 6):
        tab.press("Load more")
        assert tab.column("Records", 5, pages * 50) == [f"v{count - 1 - n}" for n in range(pages * 50)]
    show({"From": "The start"}, range(50))
    show({"From": "A time", "At": first_ms + 2980}, range(2980, count))
    second = [n for n in range(count) if n % 7 % 3 == 1]
    show({"From": "An offset", "At": 100, "Partition": 1}, second[100:150])
    tab.page.reload()
    assert tab.column("Records", 5, 50)[0] == f"v{second[100]}"
    show({"From": "The start", "Partition": "", "Match": "Key is", "Search": "k77"}, [77, 1077, 2077])
    show({"Match": "Header", "Search": "Hundred=29"}, [2900])
    tab.page.go_back()
    assert tab.column("Records", 5, 3)[0] == "v77"
    show({"From": "The end", "Match": "Anywhere", "Search": "V123"}, [*range(1239, 1229, -1), 123])
    tab.sees("Searched 3,000 of 3,000 offsets")
    tab.look("search")
    for choices, complaint in [({"Search": "absent"}, "No match"), ({"From": "A time", "At": "noon"}, "no time")]:
        tab.enter(choices)
        tab.press("Show")
        tab.sees(complaint)


def test_a_search_shows_its_progress_and_can_be_stopped_and_taken_up(shared, topic, console):
    write_all(shared.bootstrap, shared.create(topic), [{"value": "needle"}] + [{"value": "hay"}] * 5000)
    tab, held = console(shared[1], "/topics"), []
    tab.page.route("**/records/scan", lambda route: held.append(route) if len(held) else route.continue_())
    tab.page.route("**/records/scan", lambda route: (held.append(None), route.continue_()), times=1)
    tab.open(f"/topics/{topic}?search=needle&within=text").sees("Searched 50 of 5,001 offsets")
    expect(tab.front.get_by_role("progressbar")).to_be_visible()
    tab.press("Stop")
    tab.sees("None so far")
    tab.page.unroute_all(behavior="ignoreErrors")
    tab.press("Search on")
    assert tab.column("Records", 5, 1) == ["needle"]


def test_a_search_from_the_end_finds_the_newest_of_many_old_matches(shared, topic, console):
    values = [f"needle {n}" for n in range(9000)] + ["hay"] * 6000
    write_all(shared.bootstrap, shared.create(topic), [{"value": value} for value in values])
    tab, scans = console(shared[1], "/topics"), []
    tab.page.on("response", lambda it: it.url.endswith("/scan") and scans.append(it))
    tab.open(f"/topics/{topic}?search=needle&within=text")
    assert tab.column("Records", 5, 50) == values[8999:8949:-1] and len(scans) < 100


def test_a_tail_of_a_busy_topic_holds_a_bounded_number_of_rows(shared, topic, console):
    tab = console(shared[1], f"/topics/{shared.create(topic, 2)}?tail=true")
    tab.sees("Waiting for records")
    until(lambda: write_all(shared.bootstrap, topic, [{"value": "x"}]) or tab.rows("Records").count(), "the tail")
    for burst in range(6):
        write_all(shared.bootstrap, topic, [{"value": f"{burst}-{n}", "partition": 0} for n in range(2000)])
        expect(tab.rows("Records").first).to_contain_text(f"{burst}-1999")
    assert tab.rows("Records").count() == 200
    tab.sees(re.compile("leapt over 1[01],"))


def test_records_are_produced_by_hand_by_schema_and_from_a_template(shared, topic, console):
    registry.Registry(shared[1]).register(f"{shared.create(topic, 2)}-value", registry.record(n="long"))
    tab = console(shared[1], f"/topics/{topic}", expects=[REFUSED])
    tab.press("Produce")
    expect(tab.front.get_by_label("Value as")).to_have_value("schema")
    tab.enter({"Key": "00 FF", "Key as": "hex", "Value": '{"n": "one"}', "Partition": 1})
    tab.enter({"Headers": "a=b=c"})
    tab.press("Send")
    tab.sees("does not fit the latest schema")
    tab.look("produce")
    tab.enter({"Value": '{"n": 9007199254740993}'})
    tab.press("Send")
    assert tab.column("Records", 5, 1) == ['Avro {"n":9007199254740993}']
    tab.press("0")
    tab.page.reload()
    tab.sees('"n": 9007199254740993', "b=c")
    tab.press("Produce one like it")
    tab.enter({"Partition": 1})
    tab.press("Send")
    expect(tab.rows("Records")).to_have_count(2)
    tab.press("Produce")
    expect(tab.front.get_by_label("Value as")).to_have_value("schema")
    tab.enter({"Template": "Poems", "Value as": "text", "Partition": 1})
    tab.press("Send")
    expect(tab.rows("Records")).to_have_count(3)
    first, second, poem = ((it.key(), it.value(), it.headers()) for it in read_all(shared.bootstrap, topic, 2))
    assert first == second and (first[0], first[2]) == (b"\0\xff", [("a", b"b=c")])
    assert json.loads(poem[1])["title"] == poem[0].decode()


def test_offsets_stay_exact_and_are_reset_as_previewed(shared, topic, console):
    write_all(shared.bootstrap, shared.create(topic), [{"value": "x"}] * 10)
    commit(shared, topic, topic, 2**53 + 1)
    tab = console(shared[3], f"/topics/{topic}/groups")
    tab.press(topic)
    tab.sees("9,007,199,254,740,993")
    tab.press("Reset offsets")
    tab.enter({"To": "A shift", "Value": 4 - 2**53 - 1})
    tab.press("Preview")
    expect(tab.rows("The plan").locator("td")).to_have_text(
        [f"{topic}-0", "9,007,199,254,740,993", "4", "reads 9,007,199,254,740,989 again"]
    )
    tab.look("reset")
    assert shared.admin("group", "describe", topic)["partitions"][0]["committed_offset"] == 2**53 + 1
    tab.confirm(topic, "Move the offsets")
    tab.sees("Lag6 records")
    tab.press("Delete")
    tab.confirm(topic, "Delete")
    assert topic not in [group["name"] for group in shared.admin("group", "list")]


def test_a_stuck_record_is_shown_skipped_and_redriven(shared, topic, console):
    fill(shared, shared.create(topic), "1", "poison", "3")
    crash_until(shared, topic, "range", lambda: obstacles(shared, topic), "the crashes to be noticed")
    tab = console(shared[1], f"/groups/{topic}")
    tab.sees("It is stuck at offset 1", "value: poison")
    tab.look("group-stuck")
    tab.press("Skip it")
    tab.confirm(topic, "Skip")
    assert tab.column("Dead letters", 5, 1) == ["poison"]
    expect(tab.front).not_to_contain_text("It is stuck")
    tab.press("Redrive")
    tab.confirm(topic, "Redrive")
    expect(tab.rows("Dead letters")).to_have_count(0)
    assert [record.value() for record in read_all(shared.bootstrap, topic, 1)] == [b"1", b"poison", b"3", b"poison"]


def test_a_schema_is_checked_before_it_is_saved_and_shown_beside_the_last(shared, topic, console):
    subject = f"{topic}/value"
    tab = console(shared[1], "/registry/new", expects=[REFUSED])
    tab.enter({"Subject": subject})
    tab.press("Save")
    tab.press("New version")
    first = tab.front.get_by_label("Schema", exact=True).input_value()
    with_tip = first.replace('"fields": [', '"fields": [{"name": "tip", "type": "int"},')
    tab.enter({"Schema": "{"})
    tab.press("Check compatibility")
    tab.sees("Invalid schema")
    tab.enter({"Schema": with_tip})
    tab.press("Save")
    tab.sees("It is not compatible", re.compile("cannot be saved.*tip"))
    tab.look("schema-editor")
    tab.enter({"Schema": with_tip.replace('"int"', '"int", "default": 0')})
    tab.press("Check compatibility")
    tab.sees("It is compatible")
    assert shared.admin("schema", "get", subject)["version"] == 1
    tab.press("Save")
    expect(tab.front.locator("ins")).to_contain_text(['"name": "tip"', '"default": 0'])
    expect(tab.front.locator("del")).to_have_count(0)
    tab.look("schema-versions")
    tab.press("backward")
    tab.enter({"Level": "FULL"})
    tab.press("Save")
    tab.sees("Compatibilityfull")
    tab.press("← Schemas")
    expect(tab.rows("subjects").filter(has_text=subject)).to_contain_text("Avro2")
    tab.look("schemas")


def test_a_connector_is_made_from_its_plugins_form_and_shows_its_errors(connect, topic, console):
    write_all(connect.bootstrap, connect.create(topic), [{"value": "plain"}])
    tab = console(connect[1], "/connect/new")
    tab.sees("PostgresSource")
    tab.look("plugins")
    tab.front.get_by_role("link", name="FileSink").click()
    tab.enter({"Name": "to file", "topics": topic, "file (required)": "/elsewhere", "value.converter": "avro"})
    tab.press("Start")
    expect(tab.front.get_by_label("file (required)")).to_have_attribute("aria-invalid", "true")
    tab.look("connector-form")
    tab.enter({"file (required)": "out"})
    tab.press("Start")
    tab.sees("failed", "does not begin with a schema")
    tab.look("connector-failed")
    tab.press("Edit")
    tab.enter({"value.converter": "string"})
    tab.press("Save")
    expect(tab.rows("Tasks")).to_contain_text("running")
    until(lambda: (connect.files / "out").read_text() == "plain\n", "the line")
    tab.press("Delete")
    tab.confirm("to file", "Delete")
    tab.sees("No connectors yet")


def test_it_works_by_keyboard_and_keeps_the_focus_while_it_refreshes(shared, topic, console):
    tab = console(shared[1], "/overview")
    keys = tab.page.keyboard

    def reach(name):
        for _ in range(40):
            if tab.page.evaluate("document.activeElement.textContent") == name:
                return
            keys.press("Tab")
        raise AssertionError(f"{name} cannot be reached")

    tab.sees("Brokers up")
    for name in ["Topics", "Create topic"]:
        reach(name)
        keys.press("Enter")
    keys.type(f"{topic}\n")
    tab.sees("No records")
    reach("Partitions")
    keys.press("Enter")
    expect(tab.rows("Partitions")).to_have_count(1)
    reach("0")
    write_all(shared.bootstrap, topic, [{"value": "x"}] * 12)
    expect(tab.rows("Partitions").locator("td").last).to_have_text("12")
    expect(tab.rows("Partitions").get_by_role("link")).to_be_focused()
    tab.enter({"Theme": "dark"})
    tab.page.reload()
    expect(tab.front).to_have_css("background-color", "rgb(16, 20, 22)")


def test_the_client_configs_work_as_pasted(new_cluster, console, tmp_path):
    cluster = new_cluster(1).start()
    tab = console(cluster[1], "/access")
    code = tab.front.locator("pre")
    subprocess.run([sys.executable, "-c", code.inner_text()], check=True, timeout=60)
    tab.enter({"Language": "Shell"})
    subprocess.run(["sh", "-ec", code.inner_text()], check=True, timeout=60, cwd=tmp_path, env=ENVIRONMENT | WITH_TOOLS)
    assert [record.value() for record in read_all(cluster.bootstrap, "poems", 1)] == [b"so much depends"] * 2


def test_a_dead_node_is_shown_and_so_is_the_death_of_the_one_that_serves_the_page(new_cluster, console):
    cluster = new_cluster(3, SETTINGS).start()
    write_all(cluster.bootstrap, cluster.create("t", 3, replicas=1), [{"value": "x", "partition": n} for n in range(3)])
    tab = console(cluster[1], "/overview", expects=[REFUSED, "net::ERR_"])
    tab.sees("3 of 3")
    cluster[3].kill()
    expect(tab.rows("Nodes").nth(2)).to_contain_text("down")
    tab.sees("2 of 3", "1 partition")
    tab.look("overview-trouble")
    tab.open("/topics/t").sees("have no leader at present", "2 records")
    tab.press("Partitions")
    tab.sees("Node 3 (down)", "no leader")
    cluster[2].kill()
    tab.press("Overview")
    tab.sees("No controller is known to lead", "1 of 3")
    cluster[1].kill()
    tab.sees("This node does not answer", "Brokers up")
    tab.look("node-gone")
    cluster.start()
    tab.sees("3 of 3")
    expect(tab.front).not_to_contain_text("This node does not answer")
