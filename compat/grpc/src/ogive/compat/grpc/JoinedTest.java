package ogive.compat.grpc;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.lang.reflect.Method;
import java.util.List;
import java.util.Optional;
import ogive.compat.harness.Node;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.JoinedCluster;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Three joined nodes with a topic on three shards, so that the node which a client knows leads only one of them. */
@OgiveOnly("has no --join")
class JoinedTest extends GrpcScenario {
    private JoinedCluster cluster;
    private Node known;

    @Override
    protected void deploy(Method test) {
        cluster = closeLater(new JoinedCluster(topic));
    }

    @Override
    protected String nameServerAddress() {
        return cluster.nameServerAddress();
    }

    @Override
    String endpoint() {
        return cluster.grpcAddress(known);
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void whatIsSentThroughOneNodeIsReceivedThroughAnother(boolean isBehindBalancer) throws Exception {
        known = (isBehindBalancer ? cluster.startBehindBalancer() : cluster.start()).nodes().get(0);
        startClients();
        cluster.putTopic(topic, 3, 1, "+message.type=NORMAL");
        List<String> sent = publish(numbered("m", 9));

        known = cluster.nodes().get(1);
        SimpleConsumer consumer = simpleConsumer();
        List<MessageView> messages = receive(consumer, sent.size(), LONG);
        assertEquals(sent, sorted(texts(messages)));
        for (MessageView message : messages) {
            consumer.ack(message);
        }
        awaitLag(0);
    }

    @Test
    void eachMessageGroupArrivesInOrder() throws Exception {
        known = cluster.start().nodes().get(0);
        startClients();
        String shard = cluster.putTopic(topic, 3, 1, "+message.type=FIFO").get(0);
        SubscriptionGroupConfig config = new SubscriptionGroupConfig();
        config.setGroupName(group);
        config.setConsumeMessageOrderly(true);
        admin.createAndUpdateSubscriptionGroupConfig(known.host() + ":" + cluster.port(shard), config);

        List<String> keys = List.of("a", "b", "c", "d", "e", "f");
        for (int i = 0; i < 5; i++) {
            for (String key : keys) {
                publish(draft(key + i).setMessageGroup(key));
            }
        }
        known = cluster.nodes().get(1);
        List<Listener.Call> calls = listen(message -> true).await(5 * keys.size());
        for (String key : keys) {
            assertEquals(numbered(key, 5), calls.stream()
                .filter(call -> call.message().getMessageGroup().equals(Optional.of(key)))
                .map(Listener.Call::body).toList());
        }
    }
}
