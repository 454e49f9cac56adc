package ogive.compat.joined;

import static ogive.compat.harness.Server.BROKER_NAME;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.List;
import ogive.compat.harness.Node;
import ogive.compat.support.JoinedCluster;
import org.junit.jupiter.api.parallel.ResourceLock;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * A failover group of the last release, which {@code compat/released} names, becomes a joined cluster node by node
 * under load. Its clients keep their name server.
 */
@ResourceLock(JoinedScenario.PROCESSORS)
class UpgradeTest extends JoinedUnderLoad {
    private static final int SENDS_BETWEEN_STEPS = 100;

    /** A cluster whose founders are all three begins with the last of them. With one, it begins beside old nodes. */
    @ParameterizedTest
    @ValueSource(ints = {1, 3})
    void releasedGroupIsUpgradedAndJoinedNodeByNode(int founders) throws Exception {
        cluster = closeLater(new JoinedCluster(topic));
        List<Node> members = new ArrayList<>();
        for (String name : List.of("n0", "n1", "n2")) {
            members.add(closeLater(Node.broker(topic, name, cluster.newHost())).released(true));
        }
        startUnderLoad(members);
        awaitLoad(SENDS_BETWEEN_STEPS);

        // An old leader feeds a joined follower, and then a joined leader may feed an old follower.
        Node leader = awaitLeader(members);
        List<Node> followers = without(members, leader);
        List<Node> turns = List.of(followers.get(0), leader, followers.get(1));
        for (Node node : turns) {
            node.process().stopAtOnce();
            cluster.join(node.released(false), turns.subList(0, founders));
            awaitLoad(SENDS_BETWEEN_STEPS);
        }
        cluster.awaitSettled();
        assertEquals(List.of(BROKER_NAME), cluster.putTopic(topic, 1, QUEUES));

        // The group's shard is like any other, and does without any one node.
        Node last = cluster.leader(BROKER_NAME);
        last.kill();
        last.start();
        awaitLoad(SENDS_BETWEEN_STEPS);
        checkHistory();
    }
}
