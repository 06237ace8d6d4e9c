"""Signing in, and rights, with outside clients. The table of every API and route is among the Rust tests."""

import base64
import re
import subprocess
import time

import kafka
import pytest
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialDeletion,
    UserScramCredentialUpsertion,
)
from cryptography import x509

from cluster import BIN, ENVIRONMENT, one_sentence, run, until
from load import QUIET, Load, read_all, write_all
from members import SETTINGS, Member, poll_until
from secured import Secured
from wire import Connection, blob, pack, string

MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    settings = SETTINGS | {"connection.failed.authentication.delay.ms": 300, "balance.enable": "false"}
    with Secured(tmp_path_factory.mktemp("secured"), 3, settings, ["SASL_PLAINTEXT", "PLAINTEXT"]) as cluster:
        yield cluster.start()


def full_user(cluster, topic):
    cluster.grant(cluster.create(topic), "--producer", "--consumer", "--topic", topic, "--group", topic)
    return cluster.new_key(topic)


def plain_connection(cluster, protocol="SASL_PLAINTEXT"):
    return Connection(type("Port", (), {"address": cluster.ports[1][protocol]}))


@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize("protocol", ["SASL_SSL", "SASL_PLAINTEXT"])
def test_each_client_signs_in_by_each_mechanism(secured, topic, kcat, mechanism, protocol):
    key, secret = full_user(secured, topic)
    settings = secured.signed(key, secret, mechanism, protocol)
    write_all("", topic, [{"value": b"confluent"}], settings | {"enable.idempotence": True})

    options = {"bootstrap_servers": settings["bootstrap.servers"], "security_protocol": protocol}
    options |= {"sasl_mechanism": mechanism, "sasl_plain_username": key, "sasl_plain_password": secret}
    producer = kafka.KafkaProducer(ssl_cafile=secured.ca, **options)
    producer.send(topic, b"python").get(30)
    producer.close()

    flags = [f"-X{name}={value}" for name, value in settings.items()]
    subprocess.run([kcat, "-P", "-t", topic, *flags], input=b"kcat", check=True, timeout=30)
    read = subprocess.run([kcat, "-C", "-e", "-q", "-t", topic, *flags], capture_output=True, timeout=30)
    assert read.stdout.split() == [b"confluent", b"python", b"kcat"]
    properties = [f"--consumer-property={name}={value}" for name, value in settings.items()]
    assert (
        run("ottla-console-consumer", "--topic", topic, "--earliest", "--until-end", *properties).stdout == read.stdout
    )


def test_the_tools_take_a_key_in_each_way(secured, topic, tmp_path):
    key, secret = full_user(secured, topic)
    where = ["--topic", topic, "--bootstrap-server", secured.bootstrap]
    flags = ["--api-key", key, "--api-secret", secret, "--ca-file", secured.ca]
    assert run("ottla-console-producer", *where, *flags, stdin=b"hello").returncode == 0

    (tmp_path / "secret").write_bytes(f"{secret}\r\n\r\n".encode("utf-16"))
    (tmp_path / "ca.pem").write_bytes(open(secured.ca).read().replace("\n", " \r\n").encode("utf-8-sig"))
    (tmp_path / "java.properties").write_text(
        "security.protocol=SASL_SSL\nssl.truststore.type=PEM\nssl.truststore.location=ca.pem\nsasl.mechanism=PLAIN\n"
        "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\\n"
        f"  username='{key}' \\\n  password=\"{secret}\";\n"
    )
    ways = [
        (flags + ["--group", topic], {}),
        ([], {"OTTLA_API_KEY": key, "OTTLA_API_SECRET": secret, "OTTLA_CA_FILE": secured.ca}),
        (["--api-key", key, "--api-secret-file", tmp_path / "secret", "--ca-file", tmp_path / "ca.pem"], {}),
        (["--consumer.config", tmp_path / "java.properties"], {}),
    ]
    for more, variables in ways:
        read = run("ottla-console-consumer", *where, "--earliest", "--max-messages=1", *more, variables=variables)
        assert (read.stdout, read.stderr) == (b"hello\n", b"")
    assert secret.encode() not in run("ottla-admin", "--help", variables=ways[1][1]).stdout

    stored = [node.log.read_bytes() for node in secured.brokers]
    for node in secured.brokers:
        stored += node.find("**/*", lambda path: path.read_bytes() if path.is_file() else b"")
    assert not any(secret.encode() in content for content in stored) and any(key.encode() in it for it in stored)
    assert secret not in str(secured.admin("api-key", "list")) + str(secured.admin("cluster", "settings", "--node", 1))


def test_each_mistake_is_named(secured, topic):
    key, secret = secured.new_key(topic)
    ports, trusting = secured.ports[1], ["--ca-file", secured.ca]
    signed = ["--api-key", key, "--api-secret", secret]
    cases = [
        ("SASL_SSL", ["--api-key", key, "--api-secret", "wrong", *trusting], "its secret is wrong"),
        ("SASL_SSL", signed, "it needs TLS"),
        ("SASL_SSL", trusting, "give --api-key"),
        ("SASL_PLAINTEXT", [], "give --api-key"),
        ("SASL_PLAINTEXT", signed + trusting, "a port without TLS"),
        ("PLAINTEXT", signed, "takes no credentials"),
        ("SASL_PLAINTEXT", signed, f"User:{topic} lacks the right Create on topic"),
        ("PLAINTEXT", [], "User:ANONYMOUS lacks the right"),
    ]
    for protocol, flags, said in cases:
        result = run("ottla-admin", "topic", "create", topic, "--bootstrap-server", ports[protocol], *flags)
        assert said in one_sentence(result) and secret.encode() not in result.stderr

    def noted():
        lines = [(line["event"], line["principal"], line["detail"]) for line in secured.audit("refusals")]
        return ("denied", f"User:{topic}", f'Create on topic "{topic}"') in lines and lines

    lines = until(noted, "the audit log")
    assert ("sign_in_failed", f"User:{topic}", "the secret is wrong") in lines
    assert all(any(cause in detail for *_, detail in lines) for cause in ("it sends plain text", "it speaks TLS"))
    changes = [(line["principal"], line["detail"]) for line in secured.audit("changes")]
    assert ("User:admin", f"create API key {key} for User:{topic}") in changes


def test_a_failure_is_slow_and_does_not_tell_whether_the_name_exists(secured, topic):
    def attempt(node, name):
        connection = Connection(type("Port", (), {"address": secured.ports[node]["SASL_PLAINTEXT"]}))
        connection.call(17, 1, string("SCRAM-SHA-256"))
        reader = connection.call(36, 1, blob(f"n,,n={name},r=own".encode()))
        (_, _, challenge), began = (reader.read("h"), reader.string(), reader.blob().decode()), time.monotonic()
        nonce, salt, iterations = challenge.split(",")
        reader = connection.call(36, 1, blob(f"c=biws,{nonce},p={base64.b64encode(bytes(32)).decode()}".encode()))
        assert time.monotonic() - began >= 0.3 and connection.is_closed()
        return salt, (len(challenge), iterations, reader.read("h"), reader.string())

    real, invented = attempt(1, secured.new_key(topic)[0]), attempt(1, "NOBODYNOBODYNOBO")
    assert real[1] == invented[1] and real[1][2] == 58
    assert attempt(2, "NOBODYNOBODYNOBO") == invented and attempt(1, "other")[0] != invented[0]
    assert "NOBODY" not in str(secured.audit("refusals"))


def test_a_stranger_gets_only_small_frames_and_a_few_seconds(secured):
    large, idle, busy = (plain_connection(secured) for _ in range(3))
    silent = plain_connection(secured, "SASL_SSL")
    large.socket.sendall(pack("i", 10_000))
    large.socket.settimeout(3)
    assert large.is_closed()
    with pytest.raises(ConnectionError):
        until(lambda: not busy.call(18, 0, b""), "the connection to be closed", 15)
    assert idle.is_closed() and silent.is_closed()


def test_revoking_a_key_ends_its_connections(secured, topic):
    (key, secret), other = full_user(secured, topic), secured.new_key(topic)
    write_all("", topic, [{"value": b"before"}], secured.signed(*other))
    flags = ["--topic", topic, "--earliest", "--api-key", key, "--api-secret", secret, "--ca-file", secured.ca]
    command = [BIN / "ottla-console-consumer", "--bootstrap-server", secured.bootstrap, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=ENVIRONMENT) as consumer:
        try:
            assert consumer.stdout.readline() == b"before\n"
            secured.admin("api-key", "revoke", key)
            assert consumer.wait(20) == 1 and b"API key is unknown" in consumer.stderr.read()
        finally:
            consumer.kill()
    write_all("", topic, [{"value": b"after"}], secured.signed(*other))


def test_scram_users_and_acls_through_kafkas_apis(secured, topic):
    root = dict(line.split("=") for line in secured.admin_file.read_text().split())
    admin = AdminClient(secured.signed(root["sasl.username"], root["sasl.password"]) | QUIET)
    info = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 8192)
    admin.alter_user_scram_credentials([UserScramCredentialUpsertion(topic, info, b"pass word")])[topic].result()
    (described,) = admin.describe_user_scram_credentials().result()[topic].scram_credential_infos
    assert (described.mechanism, described.iterations) == (info.mechanism, 8192)

    def binding(name, pattern, permission):
        return AclBinding(ResourceType.TOPIC, name, pattern, f"User:{topic}", "*", AclOperation.ALL, permission)

    allowed = binding(f"{topic}.", ResourcePatternType.PREFIXED, AclPermissionType.ALLOW)
    denied = binding(f"{topic}.private", ResourcePatternType.LITERAL, AclPermissionType.DENY)
    assert [each.result() for each in admin.create_acls([allowed, denied]).values()] == [None, None]
    for name in (f"{topic}.open", f"{topic}.private", f"{topic}-other"):
        secured.create(name)
    for mechanism in ("SCRAM-SHA-512", "PLAIN"):
        user = secured.signed(topic, "pass word", mechanism)
        assert set(AdminClient(user).list_topics(timeout=30).topics) == {f"{topic}.open"}
    errors, producer = [], Producer(user | QUIET)
    for name in (f"{topic}.private", f"{topic}-absent"):
        producer.produce(name, b"v", on_delivery=lambda error, _: errors.append(error.name()))
    assert producer.flush(30) == 0 and errors == ["TOPIC_AUTHORIZATION_FAILED"] * 2

    anything = (None, None, AclOperation.ANY, AclPermissionType.ANY)
    applying = AclBindingFilter(ResourceType.ANY, f"{topic}.private", ResourcePatternType.MATCH, *anything)
    assert sorted(admin.describe_acls(applying).result()) == sorted([allowed, denied])
    assert len(admin.delete_acls([applying])[applying].result()) == 2
    assert secured.admin("acl", "list", topic) == []
    deletion = UserScramCredentialDeletion(topic, info.mechanism)
    admin.alter_user_scram_credentials([deletion])[topic].result()
    with pytest.raises(KafkaException, match="RESOURCE_NOT_FOUND"):
        admin.alter_user_scram_credentials([deletion])[topic].result()


def test_the_usual_grants_are_enough_for_transactions_and_patterns(secured, topic):
    settings = secured.signed(*secured.new_key(topic))
    secured.grant(topic, "--producer", "--consumer", f"--topic={topic}.*", f"--group={topic}", "--transactional-id=t*")
    secured.grant(topic, "--operation=all", f"--topic={topic}.private", verb="deny")
    secured.create(f"{topic}.private")
    producer = Producer(settings | QUIET | {"transactional.id": topic})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(f"{topic}.made", b"v")
    producer.commit_transaction(30)

    member = Member("", topic, f"^{re.escape(topic)}.*", "kip848", settings)
    poll_until([member], lambda: member.values() == [b"v"], "the record")
    owned = [each["topic"] for each in secured.admin("group", "describe", topic)["partitions"] if each["owner"]]
    assert owned == [f"{topic}.made"] and member.errors == []
    member.close()
    assert "no such grant" in secured.refusal("acl", "revoke", topic, "--operation=all", f"--topic={topic}.private")
    assert len(secured.admin("acl", "revoke", topic, "--all")) == 7
    assert len(secured.admin("acl", "revoke", topic, "--all", "--denial")) == 1


def test_slips_are_named_and_show_no_secret(secured, topic):
    key, secret = secured.new_key(topic)
    assert f"a key of User:{topic}" in secured.refusal("acl", "deny", key, "--operation=all", "--topic=*")
    assert b"has no API key" in secured.tool("ottla-admin", "acl", "grant", "nobody", "--producer", "--topic=t").stderr
    secured.grant("*", "--operation=describe", f"--group={topic}")
    assert ("User:*", topic) in [(acl["principal"], acl["name"]) for acl in secured.admin("acl", "list", topic)]
    for slip in [["--api-key", key, "--api-secret-file", secret], [secret]]:
        said = secured.tool("ottla-admin", "topic", "list", *slip).stderr.decode()
        assert "[hidden]" in said and secret not in said


def test_a_renewal_keeps_hosts_and_names(tmp_path):
    def init(*flags):
        return run("ottla-admin", "security", "init", tmp_path, *flags).stdout.decode()

    init("--host=one,10.0.0.1")
    before = (tmp_path / "one/node.pem").read_text()
    (tmp_path / "cluster.secret").unlink()
    assert "cluster.secret was missing" in init()
    assert sorted(each.name for each in tmp_path.iterdir() if each.is_dir()) == ["admin", "one"]
    assert (tmp_path / "one/node.pem").read_text() != before
    certificate = x509.load_pem_x509_certificate((tmp_path / "one/node.pem").read_bytes())
    assert "10.0.0.1" in str(certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName))


def test_clients_sign_in_again_on_live_connections(new_cluster, topic):
    cluster = new_cluster(1, {"connections.max.reauth.ms": 1500}, Secured, others=["SASL_PLAINTEXT"]).start()
    key, secret = full_user(cluster, topic)
    cluster.grant(topic, "--operation=describe", "--group=unused")
    late = plain_connection(cluster)
    late.call(17, 1, string("PLAIN"))
    assert late.call(36, 1, blob(f"\0{key}\0{secret}".encode())).content[-8:] == pack("q", 1500)

    ended = cluster.tool("ottla-bench", "end-to-end", "--rate=200", "--duration=3", "--warm-up=0", "--quiet")
    assert ended.returncode == 0, ended.stderr
    with Load("", topic, 1, cluster.signed(key, secret)) as load:
        until(lambda: load.sent > 1500, "two lifetimes to pass")
    assert len(read_all("", topic, 1, cluster.signed(key, secret))) == load.sent
    assert "did not sign in again" not in cluster.logs()
    with pytest.raises(ConnectionError):
        late.call(3, 1, pack("i", 0))


def test_the_first_key_can_be_revoked_and_another_brought_in(new_cluster):
    cluster = new_cluster(1, kind=Secured).start()
    (first,) = cluster.admin("api-key", "list")
    cluster.admin("api-key", "revoke", first["key"])
    cluster[1].stop()
    cluster[1].start()
    until(cluster[1].is_ready, "the node to be ready")
    assert "API key is unknown" in cluster.refusal("topic", "list")

    (cluster.secrets / "first-key").unlink()
    cluster.init("--host=node1")
    cluster[1].stop()
    assert [key["key"] != first["key"] for key in cluster.start().admin("api-key", "list")] == [True]
    until(lambda: [each["detail"][:6] for each in cluster.audit("changes")] == ["create", "revoke", "create"], "lines")


def test_a_skip_policy_takes_more_than_a_right_on_the_group(secured, topic):
    secured.grant(topic, "--operation", "all", "--group", topic)
    key, secret = secured.new_key(topic)
    flags = ["--bootstrap-server", secured.bootstrap, "--ca-file", secured.ca, "--api-key", key, "--api-secret", secret]
    assert run("ottla-admin", "group", "config", topic, "--config=skip.max.records=1", *flags).returncode == 0
    refusal = one_sentence(run("ottla-admin", "group", "config", topic, "--config=skip.after.crashes=1", *flags))
    assert "Alter on the cluster" in refusal
