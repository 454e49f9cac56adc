package ogive.compat.grpc;

import static ogive.compat.harness.Await.eventually;
import static ogive.compat.harness.Server.BROKER_NAME;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import ogive.compat.harness.Await;
import ogive.compat.harness.Node;
import ogive.compat.harness.OgiveOnly;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionChecker;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.common.TopicConfig;
import org.junit.jupiter.api.Test;

/** A group of three with automatic failover, whose clients know only the endpoint of a follower. */
@OgiveOnly("serves gRPC in a proxy, and keeps offsets out of DLedger")
class FailoverTest extends GrpcScenario {
    private final List<Node> nodes = new ArrayList<>();
    private Node nameServer;
    private Node leader;
    private Node follower;

    @Override
    protected void deploy(Method test) throws Exception {
        nameServer = closeLater(Node.nameServer(topic, "127.0.0.1")).start();
        for (String name : List.of("n0", "n1", "n2")) {
            nodes.add(closeLater(Node.broker(topic, name, "127.0.0.1")).withGrpc());
        }
        String peers =
            nodes.stream().map(node -> node.name() + "-" + node.replicationAddress()).collect(Collectors.joining(";"));
        for (Node node : nodes) {
            node.set("namesrvAddr=" + nameServerAddress(), "enableDLegerCommitLog=true", "dLegerGroup=" + BROKER_NAME,
                "dLegerPeers=" + peers, "dLegerSelfId=" + node.name(), Node.SLOW_ELECTIONS).start();
        }
        startClients();
        leader = Await.result(() -> {
            var routed = admin.examineBrokerClusterInfo().getBrokerAddrTable().get(BROKER_NAME).getBrokerAddrs();
            assertEquals(3, routed.size());
            return nodes.stream().filter(node -> node.address().equals(routed.get(0L))).findAny().orElseThrow();
        });
        follower = nodes.get((nodes.indexOf(leader) + 1) % 3);
        createTopic(1);
    }

    @Override
    protected String nameServerAddress() {
        return nameServer.address();
    }

    @Override
    protected void updateTopic(TopicConfig config) throws Exception {
        admin.createAndUpdateTopicConfig(leader.address(), config);
    }

    @Override
    String endpoint() {
        return follower.grpcAddress();
    }

    @Test
    void leasesAndAcknowledgementsOutliveTheLeader() throws Exception {
        publish(List.of("held", "acknowledged", "abandoned"));
        SimpleConsumer consumer = simpleConsumer();
        MessageView held = receive(consumer, LONG);
        List<MessageView> batch = receive(consumer, 2, LONG);
        consumer.ack(batch.get(0));
        leader.kill();

        eventually(() -> consumer.changeInvisibleDuration(batch.get(1), BRIEF));
        MessageView again = Await.result(() -> receive(consumer, LONG));
        assertEquals("abandoned", text(again));
        assertEquals(2, again.getDeliveryAttempt());
        consumer.ack(held);
        consumer.ack(again);
        publish(draft("last"));
        expect(consumer, "last");
        awaitLag(0);
    }

    @Test
    void pushConsumerAndTransactionsWorkThroughFollower() throws Exception {
        Listener listener = listen(message -> true);
        // The sender's own commit would be refused if a check had decided that message first.
        TransactionChecker checker =
            message -> text(message).equals("checked") ? TransactionResolution.COMMIT : TransactionResolution.UNKNOWN;
        Producer sender = dismissLater(SDK.newProducerBuilder().setClientConfiguration(connection().build())
            .setTopics(topic).setTransactionChecker(checker).build());
        Transaction transaction = sender.beginTransaction();
        sender.send(draft("committed").build(), transaction);
        transaction.commit();
        sender.send(draft("checked").build(), sender.beginTransaction());
        assertEquals(List.of("checked", "committed"), sorted(listener.awaitBodies(2)));
        awaitLag(0);
    }
}
