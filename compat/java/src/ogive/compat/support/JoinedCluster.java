package ogive.compat.support;

import static java.nio.charset.StandardCharsets.UTF_8;
import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.DataInputStream;
import java.io.IOException;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import ogive.compat.harness.Await;
import ogive.compat.harness.Child;
import ogive.compat.harness.Node;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;

/**
 * Nodes that are started with {@code --join}, on a part of the loopback network that no other cluster uses. It also
 * runs with the 4.x client.
 */
public final class JoinedCluster implements AutoCloseable {
    private static final int NAME_SERVER_PORT = 9876;
    private static final int GRPC_PORT = 8081;
    private static final int FIRST_SHARD_PORT = 10911;
    private static final int SHARD_PORT_STEP = 4;
    private static final int PUT_TOPIC = 17;
    private static final int CLUSTER_STATUS = 9060;
    private static final int DRAIN_NODE = 9061;
    private static final int REMOVE_NODE = 9062;
    private static final int COPIES = 3;
    private static final AtomicInteger NETWORKS = new AtomicInteger();

    private final String test;
    private final String network = "127." + NETWORKS.incrementAndGet() + ".0.";
    private final List<Node> nodes = new CopyOnWriteArrayList<>();
    private int hosts;
    private Child balancer;

    public JoinedCluster(String test) {
        this.test = test;
    }

    // Starting

    /** Starts three nodes with the same command, and waits until they have settled. */
    public JoinedCluster start(String... flags) throws IOException {
        List<Node> founders = List.of(newNode(), newNode(), newNode());
        for (Node node : founders) {
            join(node, founders, flags);
        }
        awaitSettled();
        return this;
    }

    /** The same, behind HAProxy with the configuration that users are given. */
    public JoinedCluster startBehindBalancer() throws IOException {
        String given = Files.readString(Path.of(System.getProperty("compat.root"), "deploy/haproxy.cfg"));
        Path folder = Child.newFolder(test + "-haproxy");
        Files.writeString(folder.resolve("haproxy.cfg"), given.replace("10.0.0.", network));
        balancer = new Child(folder, List.of("haproxy", "-db", "-f", "haproxy.cfg"), "");
        start("--advertise", balancerHost());
        eventually(() -> call(balancerHost(), CLUSTER_STATUS, Map.of()));
        return this;
    }

    public String newHost() {
        return network + ++hosts;
    }

    /** Plain {@code ogive}, not yet started. */
    public Node newNode() throws IOException {
        String host = newHost();
        Node node = Node.plain(test, "n" + hosts, host);
        nodes.add(node);
        return node;
    }

    /** Starts a node that has ended or is new, with these others in {@code --join}. */
    public Node join(Node node, List<Node> others, String... flags) throws IOException {
        if (!nodes.contains(node)) {
            nodes.add(node);
        }
        String list = others.stream().map(Node::host).collect(Collectors.joining(","));
        List<String> all = new ArrayList<>(List.of("--join", list));
        all.addAll(List.of(flags));
        // The default depends on the machine's cores.
        return node.set("shardsPerNode=1").flags(all.toArray(String[]::new)).start();
    }

    // Addresses

    public List<Node> nodes() {
        return List.copyOf(nodes);
    }

    /** What clients are given. */
    public String nameServerAddress() {
        return balancer != null ? balancerHost() + ":" + NAME_SERVER_PORT
            : nodes.stream().map(JoinedCluster::nameServerAddress).collect(Collectors.joining(";"));
    }

    public static String nameServerAddress(Node node) {
        return node.host() + ":" + NAME_SERVER_PORT;
    }

    /** The node's, or the balancer's if there is one. */
    public String grpcAddress(Node node) {
        return (balancer != null ? balancerHost() : node.host()) + ":" + GRPC_PORT;
    }

    private String balancerHost() {
        return network + 100;
    }

    /** It is the same on every node. */
    public int port(String shard) {
        return FIRST_SHARD_PORT + SHARD_PORT_STEP * Await.result(() -> status().map.shards.get(shard).number);
    }

    public Node leader(String shard) {
        return Await.result(() -> {
            ClusterStatus status = status();
            return named(status, status.shards.get(shard).leader);
        });
    }

    public List<Node> followers(String shard) {
        Node leader = leader(shard);
        return nodes.stream().filter(node -> node != leader).toList();
    }

    /** The node to which the cluster has given this name. */
    public Node named(ClusterStatus status, String name) {
        String address = status.map.nodes.get(name).address;
        return nodes.stream().filter(node -> address.startsWith(node.host() + ":")).findAny().orElseThrow();
    }

    private String nameOf(Node node) {
        return Await.result(() -> status().map.nodes.entrySet().stream()
            .filter(entry -> entry.getValue().address.startsWith(node.host() + ":")).findAny().orElseThrow().getKey());
    }

    // An operator's requests

    /** Creates a topic or widens it, with so many queues on each shard. Returns the names of its shards. */
    public List<String> putTopic(String topic, int shards, int queues, String... attributes) {
        Map<String, Object> fields = new HashMap<>(Map.of("topic", topic, "defaultTopic", "TBW102", "perm", 6,
            "readQueueNums", queues, "writeQueueNums", queues, "topicFilterType", "SINGLE_TAG", "order", false));
        fields.put("shards", shards);
        fields.put("attributes", String.join(",", attributes));
        String names = Await.result(() -> call(PUT_TOPIC, fields)).getExtFields().get("shards");
        assertEquals(shards, names.split(",").length, names);
        return List.of(names.split(","));
    }

    public void drain(Node node) {
        String name = nameOf(node);
        eventually(() -> call(DRAIN_NODE, Map.of("node", name, "drained", true)));
        eventually(() -> assertTrue(status().map.nodes.get(name).isDraining));
    }

    /** Removes a node that is drained, which must then end by itself. */
    public void remove(Node node) {
        String name = nameOf(node);
        nodes.remove(node);
        try (node) {
            // It is refused as busy while the node sees its clients off.
            eventually(() -> {
                if (status().nodes.containsKey(name)) {
                    call(REMOVE_NODE, Map.of("node", name));
                }
            });
            eventually(() -> assertFalse(node.process().isAlive(), node + " runs on after its removal"));
        }
    }

    /** As the first node that answers sees it. */
    public ClusterStatus status() throws Exception {
        return RemotingSerializable.decode(call(CLUSTER_STATUS, Map.of()).getBody(), ClusterStatus.class);
    }

    /** Waits until every node sees all up, nothing moving, and every node leading unless it is drained. */
    public void awaitSettled() {
        eventually(() -> {
            for (Node node : nodes) {
                byte[] json = call(node.host(), CLUSTER_STATUS, Map.of()).getBody();
                try {
                    assertSettled(RemotingSerializable.decode(json, ClusterStatus.class));
                } catch (AssertionError e) {
                    throw new AssertionError(e.getMessage() + " in " + new String(json, UTF_8), e);
                }
            }
        });
    }

    public void assertSettled(ClusterStatus status) {
        assertEquals(nodes.size(), status.map.nodes.size(), "nodes");
        status.map.shards.forEach((name, shard) -> {
            assertTrue(shard.isFounded, name + " is not founded");
            assertEquals(shard.placement.leader, status.shards.get(name).leader, "the leader of " + name);
            assertEquals(Math.min(COPIES, nodes.size()), shard.placement.replicas.size(), "copies of " + name);
        });
        status.placements().forEach((name, placement) -> {
            assertNull(placement.moving, name + " moves");
            assertTrue(status.shards.get(name).isSettled, name + " is not settled");
        });
        status.map.nodes.forEach((name, node) -> {
            assertTrue(status.nodes.get(name).downForMs == null && !status.nodes.get(name).isStopping,
                name + " is not up");
            if (node.isDraining) {
                assertTrue(status.placements().values().stream().noneMatch(each -> each.replicas.contains(name)),
                    name + " is not drained");
            } else {
                assertTrue(status.map.shards.values().stream().anyMatch(each -> name.equals(each.placement.leader)),
                    name + " leads nothing");
            }
        });
    }

    private RemotingCommand call(int code, Map<String, ?> fields) throws Exception {
        AssertionError failures = null;
        for (Node node : nodes) {
            try {
                return call(node.host(), code, fields);
            } catch (IOException | AssertionError e) {
                failures = new AssertionError(node.name() + ": " + e, failures);
            }
        }
        throw new AssertionError("no node answers: " + failures, failures);
    }

    /** Asks a name server, on a connection that ends at once, so that a stopping node does not wait for it. */
    private static RemotingCommand call(String host, int code, Map<String, ?> fields) throws Exception {
        RemotingCommand request = RemotingCommand.createRequestCommand(code, null);
        fields.forEach((name, value) -> request.addExtField(name, value.toString()));
        try (Socket socket = new Socket(host, NAME_SERVER_PORT)) {
            socket.setSoTimeout(Scenario.TIMEOUT_MILLIS);
            Channels.newChannel(socket.getOutputStream()).write(request.encode());
            DataInputStream input = new DataInputStream(socket.getInputStream());
            byte[] frame = new byte[input.readInt()];
            input.readFully(frame);
            RemotingCommand reply = RemotingCommand.decode(ByteBuffer.wrap(frame));
            assertEquals(0, reply.getCode(), reply.getRemark());
            return reply;
        }
    }

    /** Ends the processes and deletes their data. Their logs stay. */
    @Override
    public void close() {
        nodes.forEach(Node::close);
        if (balancer != null) {
            balancer.close();
        }
    }
}
