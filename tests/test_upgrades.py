"""Rolling to a release that reads another format. A setting makes this release play that one."""

from cluster import one_sentence, run, until
from load import Load

NEWER = "--set=unstable.feature.versions.enable=true"


def restart(cluster, node, is_newer):
    cluster.admin("node", "safe-to-stop", node.id, "--wait")
    node.stop()
    node.arguments = [flag for flag in node.arguments if flag != NEWER] + [NEWER] * is_newer
    cluster.start()


def test_a_cluster_rolls_forward_and_back_until_the_format_is_turned_on(new_cluster, topic):
    cluster = new_cluster(3).start()
    with Load(cluster.bootstrap, cluster.create(topic, 3), 3):
        for node in cluster.brokers:
            restart(cluster, node, True)
        assert cluster.admin("node", "list")["format"] == 1
        for node in cluster.brokers:
            restart(cluster, node, False)
        assert cluster.admin("cluster", "upgrade") == {"format": 1, "upgraded": False}
        for node in cluster.brokers:
            assert f"node {node.id} cannot read format 2" in cluster.refusal("cluster", "upgrade", "--format", 2)
            restart(cluster, node, True)
        until(
            lambda: cluster.tool("ottla-admin", "cluster", "upgrade").returncode == 0, "the last node to be on record"
        )
        assert cluster.admin("node", "list")["format"] == 2
        assert "cannot go back" in cluster.refusal("cluster", "upgrade", "--format", 1)

        cluster.admin("node", "safe-to-stop", 3, "--wait")
        cluster[3].stop()
        older = [flag for flag in cluster[3].arguments if flag != NEWER]
        assert "is in format 2, and this release reads 1 to 1" in one_sentence(run("ottla", *older))
        newcomer = cluster.add(4, cluster[1])
        newcomer.start()
        assert "is in format 2" in newcomer.await_exit()
        cluster.forget(newcomer)


def test_a_node_is_not_safe_to_stop_while_it_is_needed(new_cluster, topic):
    cluster = new_cluster(3).start()
    assert cluster.admin("node", "safe-to-stop", 1)["safe"]
    lonely = cluster.leader(cluster.create(topic, replicas=1))
    assert f"too few replicas in sync to take writes, such as {topic}-0" in cluster.refusal(
        "node", "safe-to-stop", lonely.id
    )
    assert "waiting cannot help" in cluster.refusal("node", "safe-to-stop", lonely.id, "--wait")
    cluster.admin("topic", "delete", topic)
    cluster[2].stop()
    refusal = cluster.refusal("node", "safe-to-stop", 1)
    assert "controller" in refusal and "waiting cannot help" not in refusal
    assert "no node 7" in cluster.refusal("node", "safe-to-stop", 7)


def test_the_only_node_is_not_waited_for(new_cluster):
    assert "waiting cannot help" in new_cluster(1).start().refusal("node", "safe-to-stop", 1, "--wait")
