package ogive.compat.joined;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.lang.reflect.Method;
import java.time.Duration;
import java.time.LocalTime;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import ogive.compat.cluster.Direct;
import ogive.compat.harness.Await;
import ogive.compat.harness.Node;
import ogive.compat.support.ClusterStatus;
import ogive.compat.support.ClusterStatus.Placement;
import ogive.compat.support.JoinedCluster;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.parallel.ResourceLock;

/** Plain {@code ogive} grows to three nodes and to five, and shrinks to three. Nodes are killed while copies move. */
@ResourceLock(JoinedScenario.PROCESSORS)
class FaultTest extends JoinedUnderLoad {
    private static final int KILLS_IN_STEP = 2;
    private static final int SENDS_BETWEEN_STEPS = 100;
    private static final int LONGEST_DEATH_MILLIS = 3000;
    /** A shard is given as much as may be copied in a second, so that its moves last and kills fall into them. */
    private static final int COPY_BYTES_A_SECOND = 1 << 20;
    private static final Duration WATCH_PAUSE = Duration.ofMillis(10);
    private static final Duration WATCH_LIMIT = Duration.ofSeconds(90);

    private final long seed = Long.parseLong(System.getenv().getOrDefault("SEED", "1"));
    private final Random random = new Random(seed);
    private List<Node> founders;
    private int kills;

    @Override
    protected void deploy(Method test) throws Exception {
        cluster = closeLater(new JoinedCluster(topic));
        founders = List.of(cluster.newNode(), cluster.newNode(), cluster.newNode());
        founders.forEach(FaultTest::withSlowMoves);
        founders.get(0).start();
        startClients();
    }

    @Override
    protected String nameServerAddress() {
        // A consumer fails to start if the one that it picks does not answer.
        return cluster.nodes().stream().filter(node -> node.process() != null).map(JoinedCluster::nameServerAddress)
            .collect(Collectors.joining(";"));
    }

    @Override
    protected Direct routes() {
        return at(cluster.nodes().stream().filter(node -> node.process() != null && node.process().isAlive())
            .map(JoinedCluster::nameServerAddress).findFirst().orElseThrow());
    }

    @Override
    protected void loadShard(String shard) throws Exception {
        super.loadShard(shard);
        MessageQueue queue = new MessageQueue(topic + "-ballast", shard, 0);
        eventually(() -> admin.createAndUpdateTopicConfig(leaderOf(shard), new TopicConfig(queue.getTopic(), 1, 1, 6)));
        eventually(() -> at(leaderOf(shard)).send(new Message(queue.getTopic(), new byte[COPY_BYTES_A_SECOND]), queue));
    }

    /** Grows and shrinks once, or until there have been as many kills as the variable FAULTS says. */
    @Test
    @Timeout(value = 1, unit = TimeUnit.DAYS)
    void promisesHoldWhileClusterGrowsAndShrinks() throws Exception {
        createTopics();
        startLoad(founders.subList(0, 1));
        awaitLoad(SENDS_BETWEEN_STEPS);

        say("to three nodes, with seed " + seed);
        founders.get(0).process().stop();
        for (Node node : founders) {
            cluster.join(node, founders);
        }
        killDuringMoves();
        updateNameServers();
        widen(3);
        for (Node node : founders.subList(1, 3)) {
            loadNode(node);
        }
        do {
            growToFive();
            shrinkToThree();
        } while (kills < Integer.parseInt(System.getenv().getOrDefault("FAULTS", "0")));
        say("done, after " + kills + " kills");
        // On a starved machine, one step's moves can be over between two looks.
        assertTrue(kills >= KILLS_IN_STEP, "too few moves were seen");
        checkHistory();
    }

    private void growToFive() throws Exception {
        awaitLoad(SENDS_BETWEEN_STEPS);
        say("to five nodes");
        List<Node> known = List.of(nodes.get(0));
        List<Node> added = List.of(withSlowMoves(cluster.newNode()), withSlowMoves(cluster.newNode()));
        for (Node node : added) {
            cluster.join(node, known);
        }
        killDuringMoves();
        updateNameServers();
        widen(5);
        for (Node node : added) {
            loadNode(node);
        }
    }

    /** The oldest node goes, which at first is the one that began alone, and any other. */
    private void shrinkToThree() throws Exception {
        awaitLoad(SENDS_BETWEEN_STEPS);
        List<Node> leaving = List.of(nodes.get(0), nodes.get(1 + random.nextInt(4)));
        say("to three nodes, without " + leaving);
        leaving.forEach(cluster::drain);
        killDuringMoves();
        leaving.forEach(this::forget);
        // Each takes half a minute to see its clients off.
        CompletableFuture<Void> first = CompletableFuture.runAsync(() -> cluster.remove(leaving.get(0)));
        cluster.remove(leaving.get(1));
        first.get();
        cluster.awaitSettled();
        awaitLoad(SENDS_BETWEEN_STEPS);
    }

    private void killDuringMoves() throws Exception {
        for (int i = 0; i < KILLS_IN_STEP; i++) {
            Node victim = awaitMove();
            if (victim == null) {
                break;
            }
            victim.kill();
            kills++;
            Await.clockPasses(System.currentTimeMillis() + random.nextInt(LONGEST_DEATH_MILLIS));
            victim.start();
        }
        cluster.awaitSettled();
    }

    /** Returns the node that gives, takes or leads a copy that moves now, or null once none will. */
    private Node awaitMove() {
        long deadline = System.nanoTime() + WATCH_LIMIT.toNanos();
        while (System.nanoTime() < deadline) {
            ClusterStatus status = Await.result(cluster::status);
            for (Map.Entry<String, Placement> entry : status.placements().entrySet()) {
                ClusterStatus.Move move = entry.getValue().moving;
                if (move != null) {
                    String leader = status.shards.get(entry.getKey()).leader;
                    List<String> names = Stream.of(move.from, move.to, leader).filter(Objects::nonNull).toList();
                    String name = names.get(random.nextInt(names.size()));
                    say("killing %s while %s, led by %s, moves from %s to %s".formatted(name, entry.getKey(), leader,
                        move.from, move.to));
                    return cluster.named(status, name);
                }
            }
            if (isSettled(status)) {
                break;
            }
            LockSupport.parkNanos(WATCH_PAUSE.toNanos());
        }
        return null;
    }

    private boolean isSettled(ClusterStatus status) {
        try {
            cluster.assertSettled(status);
            return true;
        } catch (AssertionError unsettled) {
            return false;
        }
    }

    private static Node withSlowMoves(Node node) {
        return node.set("mappedFileSizeCommitLog=65536", "maxHaFlowByteInSecond=" + COPY_BYTES_A_SECOND);
    }

    private static void say(String step) {
        System.out.println(LocalTime.now() + " " + step);
    }
}
