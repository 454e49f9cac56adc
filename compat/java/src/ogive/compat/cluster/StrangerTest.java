package ogive.compat.cluster;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.params.provider.Arguments.arguments;

import java.util.List;
import ogive.compat.harness.Node;
import ogive.compat.harness.OgiveOnly;
import org.apache.rocketmq.client.producer.SendStatus;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;

/** A node with one wrong setting is refused, and its log says why. Put right, it joins. */
@OgiveOnly("replicates to whoever connects")
class StrangerTest extends ClusterScenario {
    private static final String[] RIGHT =
        {"clusterSecret=open sesame", "brokerClusterName=DefaultCluster", "brokerName=broker-a"};

    static List<Arguments> wrongSettings() {
        // A node may log its own settings when it starts, so the key or the value alone would prove nothing.
        String secret = "clusterSecret differs";
        String name = "brokerClusterName/brokerName differs";
        return List.of(arguments("clusterSecret=open barley", secret), arguments("clusterSecret=", secret),
            arguments("brokerClusterName=elsewhere", name), arguments("brokerName=elsewhere", name));
    }

    @ParameterizedTest
    @MethodSource("wrongSettings")
    void masterRefusesSlave(String wrong, String reason) throws Exception {
        Node master = startAll(List.of(broker("master", RIGHT).set("brokerRole=SYNC_MASTER")));
        createTopic(1);
        Node slave = slave("slave", RIGHT).set("haMasterAddress=" + master.replicationAddress(), wrong).start();
        awaitLogged(slave, reason);
        assertEquals(SendStatus.SLAVE_NOT_AVAILABLE, producer.send(message("private")).getSendStatus());
        assertJoinsOnlyWhenPutRight(slave);
    }

    @ParameterizedTest
    @MethodSource("wrongSettings")
    void groupRefusesMember(String wrong, String reason) throws Exception {
        List<Node> nodes = members(RIGHT);
        Node stranger = nodes.get(2);
        startAll(nodes);
        stranger.kill();
        awaitLeader(without(nodes, stranger));
        createTopic(1);
        send("private");
        stranger.set(wrong).start();
        awaitLogged(stranger, reason);
        assertJoinsOnlyWhenPutRight(stranger);
    }

    private static void awaitLogged(Node node, String text) {
        eventually(() -> assertContains(node.process().stderr(), text));
    }

    private void assertJoinsOnlyWhenPutRight(Node stranger) throws Exception {
        assertThrows(Exception.class, () -> at(stranger).stored(queue(0)).get(0));
        stranger.kill();
        awaitCopied(stranger.set(RIGHT).start(), List.of("private"));
    }
}
