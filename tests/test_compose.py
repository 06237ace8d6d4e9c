"""What `deploy/` builds: the cluster in containers, and the archive."""

import json
import os
import shutil
import subprocess

import pytest

import static
from cluster import ENVIRONMENT, ROOT, Node, free_port, http_get, one_sentence, run, until
from load import Load
from manual import blocks

SERVICES = ["ottla-1", "ottla-2", "ottla-3"]
# Optimising would take a quarter of an hour, and nothing here depends on speed.
UNOPTIMISED = {"CARGO_PROFILE_RELEASE_OPT_LEVEL": "0", "CARGO_PROFILE_RELEASE_CODEGEN_UNITS": "16"}


def succeeds(*command):
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


def docker(*arguments):
    return subprocess.run(["docker", *arguments], check=True, capture_output=True, text=True).stdout.strip()


class Compose:
    """A project of its own on free ports, so that it does not disturb a cluster that someone is using."""

    def __init__(self, command, secrets, building):
        self.flags = ["--secure"] if secrets else []
        self.command = [*command, "--file", ROOT / "deploy" / ("secure" if secrets else "") / "docker-compose.yml"]
        self.project = f"ottlatest{os.getpid()}"
        ports = {f"{kind}_PORT_{number}": str(free_port()) for kind in ("KAFKA", "HTTP") for number in (1, 2, 3)}
        self.environment = {**ENVIRONMENT, **ports, "COMPOSE_PROJECT_NAME": self.project, "COMPOSE": " ".join(command)}
        self.environment |= {"SECRETS": str(secrets)} if secrets else {}
        self.environment |= building
        self.bootstrap = ",".join(f"localhost:{ports[f'KAFKA_PORT_{number}']}" for number in (1, 2, 3))

    def __call__(self, *arguments, stdin=b""):
        result = subprocess.run([*self.command, *arguments], input=stdin, capture_output=True, env=self.environment)
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout

    def up(self):
        subprocess.run([ROOT / "deploy/up", *self.flags], check=True, env=self.environment)

    def container(self, service):
        return self("ps", "-q", service).decode().strip()

    def address(self, service):
        return docker(
            "inspect", "-f", "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", self.container(service)
        )

    def partitions(self, topic, through):
        return json.loads(self("exec", "-T", through, "ottla-admin", "topic", "describe", topic, "--json"))[
            "partitions"
        ]

    def await_in_sync(self, topic):
        until(lambda: all(len(each["in_sync"]) == 3 for each in self.partitions(topic, "ottla-2")), "a full ISR", 60)


@pytest.fixture(scope="module")
def building(tmp_path_factory):
    """The variables for `deploy/build-static`. With BUILD_STATIC=1 it compiles by itself, which takes minutes."""
    if os.environ.get("BUILD_STATIC"):
        yield UNOPTIMISED
        return
    static.link_into(folder := tmp_path_factory.mktemp("static"))
    yield {"STATIC_BINARIES": str(folder)}
    shutil.rmtree(folder)


@pytest.fixture
def compose(request, tmp_path, building):
    if not succeeds("docker", "info"):
        pytest.skip("Docker is not running")
    commands = [os.environ.get("COMPOSE", "docker compose").split(), ["docker-compose"]]
    command = next((command for command in commands if succeeds(*command, "version")), None)
    secrets = tmp_path / "secrets" if getattr(request, "param", None) == "secure" else None
    project = Compose(command or pytest.skip("Docker Compose is not installed"), secrets, building)
    yield project
    print(project("logs", "--no-color", "--tail", "60").decode())
    project("down", "--volumes", "--rmi", "local")


# It may build the binaries first.
@pytest.mark.timeout(1800)
def test_the_story(compose):
    compose.up()
    assert docker("inspect", "-f", "{{.Config.User}}", compose.container("ottla-1")) == "65532:65532"
    assert compose("port", "ottla-1", "19092").startswith(b"127.0.0.1:")
    for topic in ("poems", "load"):
        compose(
            "exec", "-T", "ottla-1", "ottla-admin", "topic", "create", topic, "--partitions", "3", "--replicas", "3"
        )

    lines = [b"%d,%d\n" % (number % 10, number) for number in range(90_000)]
    flags = ["--topic", "poems", "--key-separator", ","]
    command = [*compose.command, "exec", "-T", "ottla-2", "ottla-console-producer", *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=compose.environment) as producer:
        with Load(compose.bootstrap, "load", 3) as load:
            producer.stdin.write(b"".join(lines[:30_000]))
            compose("kill", "ottla-1")
            producer.stdin.write(b"".join(lines[30_000:60_000]))
            load.await_progress()
        # That check read everything from the host with the first node down.
        compose("start", "ottla-1")
        compose.await_in_sync("poems")

        def cut_off_leader():
            return next(
                (each["leader"] for each in compose.partitions("poems", "ottla-2") if each["leader"] != 2), None
            )

        service, network = f"ottla-{until(cut_off_leader, 'a leader')}", f"{compose.project}_default"
        docker("network", "disconnect", network, compose.container(service))
        producer.communicate(b"".join(lines[60_000:]), 120)
        assert producer.returncode == 0
    docker("network", "connect", "--alias", service, network, compose.container(service))
    compose.await_in_sync("poems")

    # The nodes come back in another order than before, so that their addresses change.
    before = {service: compose.address(service) for service in SERVICES}
    compose("down")
    for service in sorted(SERVICES, key=before.get, reverse=True):
        compose("up", "--detach", "--no-build", service)
    compose.up()
    assert {service: compose.address(service) for service in SERVICES} != before

    printed = compose(
        "exec", "-T", "ottla-3", "ottla-console-consumer", *flags, "--from-beginning", "--timeout-ms", "5000"
    )
    assert sorted(printed.splitlines(keepends=True), key=lambda line: line[:1]) == sorted(
        lines, key=lambda line: line[:1]
    )

    # The tools find the registry from inside the network and from the host.
    typed = ["--topic", "typed", "--value-format", "avro"]
    schema = ["--value-schema", "/dev/stdin", "--file", "/dev/null"]
    compose("exec", "-T", "ottla-1", "ottla-console-producer", *typed, *schema, stdin=b'"long"')
    compose("exec", "-T", "ottla-2", "ottla-console-producer", *typed, stdin=b"7")
    reading = [*typed, "--from-beginning", "--until-end", "--bootstrap-server", compose.bootstrap]
    assert run("ottla-console-consumer", *reading).stdout == b"7\n"


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("compose", ["secure"], indirect=True)
def test_the_story_on_the_secured_cluster(compose, tmp_path):
    def inside(service, command, stdin=b""):
        return compose("exec", "-T", service, *command.split(), stdin=stdin)

    compose.up()
    inside("ottla-1", "ottla-admin topic create poems --partitions 3 --replicas 3")
    inside("ottla-1", "ottla-console-producer --topic poems", b"so much depends\nupon\n")
    key = json.loads(inside("ottla-1", "ottla-admin api-key create reader --json"))
    inside("ottla-1", "ottla-admin acl grant reader --consumer --topic poems --group readers")
    compose("kill", "ottla-1")
    reading = "ottla-console-consumer --topic poems --from-beginning --max-messages 2"
    assert inside("ottla-2", reading) == b"so much depends\nupon\n"

    outside = [*reading.split(), "--bootstrap-server", compose.bootstrap, "--ca-file", tmp_path / "secrets/ca.pem"]
    assert "--api-key" in one_sentence(run(*outside))
    read = run(*outside, "--group=readers", "--api-key", key["key"], "--api-secret", key["secret"])
    assert read.stdout == b"so much depends\nupon\n"
    signed = [*outside[-4:], "--api-key", key["key"], "--api-secret", key["secret"]]
    assert run("ottla-admin", "schema", "compatibility", *signed).stdout == b"BACKWARD\n"
    assert b"UNPROTECTED" not in compose("logs")


@pytest.mark.timeout(1800)
def test_the_readmes_three_nodes(compose):
    # Without a terminal, Compose v1 needs -T.
    script = (
        blocks("README.md", "sh")[1].replace("exec ottla", "exec -T ottla").replace("\ndocker compose", "\n$COMPOSE")
    )
    script = script.replace("| docker compose", "| $COMPOSE")
    result = subprocess.run(["sh", "-ec", script], cwd=ROOT, env=compose.environment, capture_output=True, text=True)
    assert sorted(result.stdout.splitlines()[-2:]) == ["so much depends", "upon"], result.stderr
    assert "<title>Ottla" in http_get(f"localhost:{compose.environment['HTTP_PORT_2']}", "/overview")


@pytest.mark.timeout(1800)
def test_the_archive_runs_outside_the_checkout(tmp_path, building):
    built = subprocess.check_output([ROOT / "deploy/build-archive", tmp_path], env=ENVIRONMENT | building, text=True)
    subprocess.run(["tar", "--extract", "--file", built.strip(), "--strip-components=1"], cwd=tmp_path, check=True)
    assert "ottla-admin" in (tmp_path / "share/bash-completion/completions/ottla-admin").read_text()
    unit = (tmp_path / "lib/systemd/system/ottla.service").read_text()
    start = unit.partition("ExecStart=")[2].splitlines()[0].replace("/usr/local/", "").replace("/etc/", "etc/")
    node = Node(1, tmp_path)
    node.process = subprocess.Popen([*start.split(), *node.flags()], cwd=tmp_path, env={})
    try:
        until(node.is_ready, "the node to be ready")
        job = "echo hi | ottla-console-producer --topic t && "
        job += "ottla-console-consumer --topic t --from-beginning --until-end"
        only_it = {"PATH": str(tmp_path / "bin"), "OTTLA_BOOTSTRAP_SERVER": node.address}
        assert subprocess.check_output(job, shell=True, cwd=tmp_path, env=only_it) == b"hi\n"
        assert "export" in http_get(node.http, "/console/assets/lib/dom.js")
    finally:
        node.stop()
        shutil.rmtree(tmp_path)
