"""The manual says what is so: its commands run, its links lead somewhere, and its tables are true."""

import json
import os
import re
import signal
import subprocess
from contextlib import suppress

from cluster import BIN, ENVIRONMENT, ROOT, free_port
from manual import blocks, rows
from test_wire import api_versions
from wire import Connection

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *(ROOT / "docs").glob("*.md")]


def test_the_tutorial(tmp_path):
    ports = {}
    script = "\n".join(blocks("docs/tutorial.md", "sh"))
    script = re.sub(r"\b(9[012]9[24]|8[012]81)\b", lambda it: ports.setdefault(it[0], str(free_port())), script)
    environment = ENVIRONMENT | {"PATH": f"{BIN}:{ENVIRONMENT['PATH']}"}
    with (tmp_path / "output").open("w") as output:
        shell = subprocess.Popen(
            ["sh", "-ec", script], cwd=tmp_path, env=environment, stdout=output, stderr=output, process_group=0
        )
    try:
        assert shell.wait(150) == 0, (tmp_path / "output").read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    shown = [line for block in blocks("docs/tutorial.md", "text") for line in block.splitlines()]
    assert re.search(".*".join(map(re.escape, shown)), (tmp_path / "output").read_text(), re.DOTALL)


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    def anchors(page):
        return {
            re.sub(r"[^\w -]", "", it).lower().replace(" ", "-")
            for it in re.findall("^#+ (.*)", page.read_text(), re.M)
        }

    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in PAGES[0].read_text()] == []


def test_the_list_of_apis_is_what_a_broker_advertises(shared):
    listed = {}
    for key, _, versions in rows("docs/compatibility.md", "Key", "API", "Versions"):
        listed[int(key)] = (int(versions.split()[0]), int(versions.split()[-1]))
    absent = [
        int(key) for keys, *_ in rows("docs/compatibility.md", "Keys", "APIs", "Why not") for key in keys.split(",")
    ]
    assert api_versions(Connection(shared[1])) == listed | {0: (0, listed[0][1])}
    assert sorted([*listed, *absent]) == list(range(93))


def test_crates_keep_to_their_rows():
    layers = {
        row: re.findall("`(.*?)`", crates) for row, crates, _ in rows("docs/architecture.md", "Row", "Crates", "Rule")
    }
    depth = {crate: at for at, crates in enumerate(layers.values()) for crate in crates}
    found = subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=ROOT)
    uses = {
        package["name"].removeprefix("ottla-"): {
            it["name"].removeprefix("ottla-") for it in package["dependencies"] if it["kind"] is None
        }
        for package in json.loads(found)["packages"]
    }
    assert set(uses) == set(depth) | {"protobuf-build", "test-node"}
    for crate in depth:
        assert [it for it in uses[crate] if depth.get(it, 0) > depth[crate]] == [], crate
    for crate in layers["Formats"] + layers["Decisions"]:
        assert not uses[crate] & {"tokio", "tonic", "getrandom", "axum"}, crate
    for crate in layers["Servers"]:
        assert not uses[crate] & set(layers["Servers"]), crate
    own = {"protocol", "schema", "security"}
    assert set().union(*(uses[crate] for crate in own | {"client"})) & set(depth) == own
