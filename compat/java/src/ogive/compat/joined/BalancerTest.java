package ogive.compat.joined;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.function.Function;
import ogive.compat.harness.Node;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Clients know one address, which is HAProxy's, so their routes never change. */
class BalancerTest extends JoinedScenario {
    /** Half of what a client waits for new routes, or for a lost pull. {@code bench/cluster} measures the pauses. */
    private static final Duration LONGEST_PAUSE = Duration.ofSeconds(15);

    @BeforeEach
    void startCluster() throws Exception {
        cluster.startBehindBalancer();
        startTraffic();
    }

    /** Each node is killed in turn, since the one that leads a shard need not be the one that a client reaches. */
    @Test
    void clientsResumeSoonAfterEachKill() throws Exception {
        for (Node node : cluster.nodes()) {
            longest(sender -> sender.sendPauses);
            longest(sender -> sender.deliveryPauses);
            node.kill();
            awaitTraffic();
            Duration sends = longest(sender -> sender.sendPauses);
            Duration deliveries = longest(sender -> sender.deliveryPauses);
            String pauses = "%s killed behind HAProxy: ordered sends paused for %d ms, the push consumer for %d ms"
                .formatted(node.name(), sends.toMillis(), deliveries.toMillis());
            System.out.println(pauses);
            assertTrue(sends.compareTo(LONGEST_PAUSE) < 0 && deliveries.compareTo(LONGEST_PAUSE) < 0, pauses);
            node.start();
            cluster.awaitSettled();
            awaitTraffic();
        }
        stopTraffic();
    }

    @Test
    void noSendFailsDuringRollingRestart() throws Exception {
        restartInTurn();
        stopTraffic();
        assertNoSendFailed();
    }

    /** The longest pause on any shard since the last call. */
    private Duration longest(Function<Sender, Pauses> kind) {
        return ordered.stream().map(kind).map(Pauses::takeLongest).max(Duration::compareTo).orElseThrow();
    }
}
