package ogive.compat.cluster;

import static ogive.compat.harness.Await.eventually;
import static ogive.compat.harness.Server.BROKER_NAME;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.lang.reflect.Method;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Collectors;
import ogive.compat.harness.Await;
import ogive.compat.harness.Node;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.common.TopicConfig;

/** A test that starts with a name server alone, and adds the brokers that it needs. */
public abstract class ClusterScenario extends Scenario {
    static final String LOOPBACK = "127.0.0.1";

    Node nameServer;

    @Override
    protected void deploy(Method test) throws Exception {
        nameServer = closeLater(Node.nameServer(topic, nameServerHost())).start();
        startClients();
        eventually(() -> at(nameServer).brokers(BROKER_NAME));
    }

    String nameServerHost() {
        return LOOPBACK;
    }

    @Override
    protected String nameServerAddress() {
        return nameServer.address();
    }

    Direct at(Node node) {
        return at(node.address());
    }

    protected Direct at(String address) {
        return new Direct(instance(admin).getMQClientAPIImpl(), address, TIMEOUT_MILLIS);
    }

    /** A name server that runs. */
    protected Direct routes() {
        return at(nameServer);
    }

    /** Where the routes say that this broker name is led. */
    protected String leaderOf(String brokerName) throws Exception {
        return Objects.requireNonNull(routes().brokers(brokerName).get(Direct.MASTER), brokerName + " has no leader");
    }

    // Brokers

    /** A broker that is not yet started. */
    Node broker(String name, String... settings) throws IOException {
        return closeLater(Node.broker(topic, name, LOOPBACK)).set("namesrvAddr=" + nameServerAddress()).set(settings);
    }

    Node slave(String name, String... settings) throws IOException {
        return broker(name, "brokerRole=SLAVE", "brokerId=1").set(settings);
    }

    /** Three members of a failover group, not yet started. */
    List<Node> members(String... settings) throws IOException {
        return peers(List.of(member("n0", settings), member("n1", settings), member("n2", settings)));
    }

    Node member(String name, String... settings) throws IOException {
        return broker(name, Node.SLOW_ELECTIONS).set(settings);
    }

    /** Makes the brokers one failover group. */
    static List<Node> peers(List<Node> nodes) {
        nodes.forEach(node -> node.set("enableDLegerCommitLog=true", "dLegerGroup=" + BROKER_NAME,
            "dLegerPeers=" + peerList(nodes), "dLegerSelfId=" + node.name()));
        return nodes;
    }

    static String peerList(List<Node> nodes) {
        return nodes.stream().map(node -> node.name() + "-" + node.replicationAddress())
            .collect(Collectors.joining(";"));
    }

    protected static List<Node> without(List<Node> nodes, Node left) {
        List<Node> rest = new ArrayList<>(nodes);
        rest.remove(left);
        return rest;
    }

    /** Starts the nodes, and returns their leader. */
    Node startAll(List<Node> nodes) throws IOException {
        for (Node node : nodes) {
            node.start();
        }
        return awaitLeader(nodes);
    }

    /** Waits until all the nodes are in the routes, each under one id, and returns the one that is id 0. */
    protected Node awaitLeader(List<Node> nodes) {
        return Await.result(() -> {
            Map<Long, String> routed = at(nameServer).brokers(BROKER_NAME);
            for (Node node : nodes) {
                assertEquals(1, routed.values().stream().filter(node.address()::equals).count(), node + ": " + routed);
            }
            return nodes.stream().filter(node -> node.address().equals(routed.get(Direct.MASTER))).findAny()
                .orElseThrow(() -> new AssertionError("none of " + nodes + " leads: " + routed));
        });
    }

    /** Waits until the producer, too, has learnt of the master. */
    void awaitProducerKnows(Node master) {
        eventually(() -> {
            instance(admin).updateTopicRouteInfoFromNameServer(topic);
            assertEquals(master.address(), instance(admin).findBrokerAddressInPublish(BROKER_NAME));
        });
    }

    // Topics and messages

    @Override
    protected void updateTopic(TopicConfig config) throws Exception {
        admin.createAndUpdateTopicConfig(leaderOf(BROKER_NAME), config);
    }

    /** Sends numbered messages in the background, and adds those that are acknowledged to a concurrent collection. */
    Repeater keepSending(Collection<String> acknowledged) {
        Repeater sender = closeLater(new Repeater(Duration.ofMillis(20), () -> {
            String body = unique("steady");
            send(body);
            acknowledged.add(body);
        }));
        sender.awaitSuccess();
        return sender;
    }

    /** Waits until the node's copy of queue 0 holds all these bodies. */
    void awaitCopied(Node node, Collection<String> expected) {
        eventually(() -> {
            List<String> missing = new ArrayList<>(expected);
            missing.removeAll(bodies(at(node).stored(queue(0))));
            assertTrue(missing.isEmpty(), () -> node + " lacks " + missing.size() + ", from " + missing.get(0));
        });
    }
}
