package ogive.compat.cluster;

import static ogive.compat.harness.Await.eventually;
import static ogive.compat.harness.Server.BROKER_NAME;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import ogive.compat.harness.Child;
import ogive.compat.harness.Implementation;
import ogive.compat.harness.Node;
import ogive.compat.harness.OgiveOnly;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

@OgiveOnly("has no retention for one topic")
class ThinningTest extends ClusterScenario {
    private static final String SMALL_SEGMENTS = "mappedFileSizeCommitLog=131072";
    private static final int BUSY_BYTES = 2_000_000;

    @Test
    void everyNodeOfAGroupThinsAndOneThatWasAwayCopiesTheFiles() throws Exception {
        List<Node> nodes = members(SMALL_SEGMENTS);
        Node leader = startAll(nodes);
        Node away = without(nodes, leader).get(0);
        away.kill();
        List<String> kept = sendAmongBusy(leader);
        without(nodes, away).forEach(ThinningTest::awaitThinned);

        away.start();
        kept.addAll(sendAll(List.of("after")));
        awaitCopied(away, kept);
        awaitThinned(away);
        leader.kill();
        List<Node> rest = without(nodes, leader);
        at(awaitLeader(rest)).send(message("last"), queue(0));
        kept.add("last");
        rest.forEach(node -> eventually(() -> assertEquals(kept, bodies(at(node).stored(queue(0))))));
    }

    @Test
    void emptySlaveCopiesThinnedSegments() throws Exception {
        Node master = startAll(List.of(broker("master", SMALL_SEGMENTS)));
        List<String> kept = sendAmongBusy(master);
        awaitThinned(master);

        Node slave = slave("slave", SMALL_SEGMENTS, "haMasterAddress=" + master.replicationAddress()).start();
        kept.addAll(sendAll(List.of("after")));
        eventually(() -> assertEquals(kept, bodies(at(slave).stored(queue(0)))));
        awaitThinned(slave);
    }

    /** Puts some of the test's topic into each segment of a topic that keeps next to nothing. */
    private List<String> sendAmongBusy(Node master) throws Exception {
        MessageQueue busy = new MessageQueue(unique("busy"), BROKER_NAME, 0);
        Child.run(Implementation.OGIVE_BINARY, "topic", "create", busy.getTopic(), "--keep", "1s", "-n",
            nameServerAddress());
        createTopic(1);
        List<String> kept = new ArrayList<>(numbered("kept", 50));
        for (String body : kept) {
            eventually(() -> at(master).send(new Message(busy.getTopic(), noise(BUSY_BYTES / kept.size())), busy));
            send(body);
        }
        return kept;
    }

    private static void awaitThinned(Node node) {
        eventually(() -> assertTrue(logBytes(node) < BUSY_BYTES / 3, node + " has " + logBytes(node) + " bytes"));
    }

    private static long logBytes(Node node) throws IOException {
        try (Stream<Path> files = Files.list(node.store().resolve("commitlog"))) {
            return files.mapToLong(file -> file.toFile().length()).sum();
        }
    }
}
