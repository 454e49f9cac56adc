package ogive.compat.cluster;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.net.ConnectException;
import java.net.Socket;
import java.util.List;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import ogive.compat.harness.Await;
import ogive.compat.harness.Child;
import ogive.compat.harness.Implementation;
import ogive.compat.harness.Node;
import ogive.compat.harness.OgiveOnly;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

@OgiveOnly("has neither command")
class CommandLineTest extends ClusterScenario {
    @Test
    void oneFlagListsThePeers() throws Exception {
        List<Node> nodes = List.of(member("n0"), member("n1"), member("n2"));
        nodes.forEach(node -> node.flags("--peers", peerList(nodes), "--node", node.name()));
        Node first = startAll(nodes);
        createTopic(1);
        send("agreed");

        first.kill();
        assertEquals(List.of("agreed"), bodies(at(awaitLeader(without(nodes, first))).stored(queue(0))));
    }

    @Test
    void clusterDevStartsAndStopsThreeNodes() throws Exception {
        Child dev = closeLater(
            new Child(Child.newFolder(topic), List.of(Implementation.OGIVE_BINARY, "cluster", "dev"), "ready"));
        List<String> hosts = List.of("127.0.0.1", "127.0.0.2", "127.0.0.3");
        for (String host : hosts) {
            eventually(() -> assertEquals(3, at(host + ":9876").route("TBW102").getBrokerDatas().size()));
        }

        // Its elections are quick, so a busy machine may change its leader during any request.
        MessageQueue queue = new MessageQueue(topic, "shard-1", 0);
        eventually(() -> at("127.0.0.1:10911").send(message("hello"), queue));
        for (String host : hosts) {
            eventually(() -> assertEquals(Set.of("hello"), Set.copyOf(bodies(at(host + ":10911").stored(queue)))));
        }

        dev.stop();
        for (String host : hosts) {
            for (int port : List.of(9876, 10911)) {
                assertThrows(ConnectException.class, () -> new Socket(host, port).close());
            }
        }
    }

    @Test
    void followerIsRemovedAndAddedAgain() throws Exception {
        List<Node> nodes = List.of(member("n0"), member("n1"), member("n2"));
        nodes.forEach(node -> node.flags("--peers", peerList(nodes), "--node", node.name()));
        startAll(nodes);

        Matcher follower = Pattern.compile("(n\\d) +follower +(\\S+)").matcher(nodes());
        assertTrue(follower.find());
        String name = follower.group(1);
        String names = nameServerAddress();
        eventually(() -> {
            if (nodes().contains(name)) {
                Child.run(Implementation.OGIVE_BINARY, "cluster", "remove", name, "--yes", "-n", names);
            }
        });
        assertFalse(nodes().contains(name));
        eventually(
            () -> Child.run(Implementation.OGIVE_BINARY, "cluster", "add", name, follower.group(2), "-n", names));
        assertTrue(nodes().contains(follower.group(2)));
    }

    /** The command fails during an election. */
    private String nodes() {
        List<String> command = List.of(Implementation.OGIVE_BINARY, "cluster", "nodes", "-n", nameServerAddress());
        return Await.result(() -> {
            Child nodes = new Child(Child.newFolder(topic), command, "");
            assertEquals(0, nodes.awaitExit());
            return nodes.stdout();
        });
    }
}
