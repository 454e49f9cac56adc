package ogive.compat.joined;

import static org.junit.jupiter.api.Assertions.assertNotEquals;

import java.util.List;
import ogive.compat.harness.Node;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Clients call the nodes themselves, and ask for routes only every 30 s. */
class MoveTest extends JoinedScenario {
    @BeforeEach
    void startCluster() throws Exception {
        cluster.start();
        startTraffic();
    }

    @Test
    void noSendFailsDuringJoinAndDrain() throws Exception {
        Node first = cluster.nodes().get(0);
        cluster.join(cluster.newNode(), List.of(first));
        cluster.awaitSettled();
        awaitTraffic();

        MessageQueue queue = unchanged.fetchPublishMessageQueues(topic).get(0);
        Node drained = cluster.leader(queue.getBrokerName());
        cluster.drain(drained);
        cluster.awaitSettled();
        assertNotEquals(drained, cluster.leader(queue.getBrokerName()));
        awaitTraffic();
        assertNoSendFailed();

        cluster.remove(drained);
        stopTraffic();
        assertNoSendFailed();
    }

    @Test
    void noSendFailsDuringRollingRestart() throws Exception {
        restartInTurn();
        stopTraffic();
        assertNoSendFailed();
    }

    @Test
    void noPlainSendFailsWhenNodeIsKilled() throws Exception {
        for (Node node : cluster.nodes()) {
            node.kill();
            // The client takes the queues in turn.
            for (int i = 0; i < 10; i++) {
                plain.awaitSuccess();
            }
            node.start();
            cluster.awaitSettled();
        }
        // This one stays down until the clients have other routes.
        cluster.nodes().get(0).kill();
        stopTraffic();
        plain.assertNoFailure();
    }
}
