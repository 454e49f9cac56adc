package ogive.compat.joined;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.function.Function;
import ogive.compat.harness.Node;
import org.apache.rocketmq.common.MQVersion;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.ResourceLock;

/** Clients know one address, which is HAProxy's, so their routes never change. */
@ResourceLock(JoinedScenario.PROCESSORS)
class BalancerTest extends JoinedScenario {
    /** Half of what a client waits for new routes, or for a lost pull. {@code bench/cluster} measures the pauses. */
    private static final Duration LONGEST_PAUSE = Duration.ofSeconds(15);
    /** It does not notice that a pull's connection has ended, and sits out the pull's 30 s. */
    private static final boolean IS_4X_CLIENT = MQVersion.CURRENT_VERSION < MQVersion.Version.V5_0_0.ordinal();
    private static final Duration LONGEST_DELIVERY_PAUSE = LONGEST_PAUSE.plusSeconds(IS_4X_CLIENT ? 30 : 0);

    @BeforeEach
    void startCluster() throws Exception {
        cluster.startBehindBalancer();
        startTraffic();
    }

    /** Each node is killed in turn, since the one that leads a shard need not be the one that a client reaches. */
    @Test
    void clientsResumeSoonAfterEachKill() throws Exception {
        for (Node node : IS_4X_CLIENT ? cluster.nodes().subList(0, 1) : cluster.nodes()) {
            longest(sender -> sender.sendPauses);
            longest(sender -> sender.deliveryPauses);
            node.kill();
            awaitTraffic();
            Duration sends = longest(sender -> sender.sendPauses);
            Duration deliveries = longest(sender -> sender.deliveryPauses);
            String pauses = "%s killed behind HAProxy: ordered sends paused for %d ms, the push consumer for %d ms"
                .formatted(node.name(), sends.toMillis(), deliveries.toMillis());
            System.out.println(pauses);
            assertTrue(sends.compareTo(LONGEST_PAUSE) < 0 && deliveries.compareTo(LONGEST_DELIVERY_PAUSE) < 0, pauses);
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
