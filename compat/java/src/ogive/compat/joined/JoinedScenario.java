package ogive.compat.joined;

import static java.nio.charset.StandardCharsets.UTF_8;
import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.lang.reflect.Method;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ConcurrentSkipListMap;
import ogive.compat.cluster.Repeater;
import ogive.compat.harness.Node;
import ogive.compat.support.JoinedCluster;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.MessageQueueSelector;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * A joined cluster, which the test starts, and the steady traffic of clients with default settings. It also runs with
 * the 4.x client.
 */
abstract class JoinedScenario extends Scenario {
    /** Classes with this lock take turns beside {@link MoveTest}, which mostly waits. Together they starve 2 cores. */
    static final String PROCESSORS = "processors";
    /** Picks the queue on the shard that the argument names. */
    static final MessageQueueSelector BY_SHARD = (queues, message, shard) ->
        queues.stream().filter(queue -> queue.getBrokerName().equals(shard)).findFirst().orElseThrow();
    private static final Duration SEND_PAUSE = Duration.ofMillis(200);

    JoinedCluster cluster;
    /** Leaves the choice of a queue to the client, which retries on another shard. */
    Sender plain;
    /** One for each shard. The client does not retry these. */
    final List<Sender> ordered = new ArrayList<>();
    DefaultMQProducer unchanged;

    private final Map<String, Sender> senders = new ConcurrentHashMap<>();

    /** Sends a new message every so often, and notes what the consumer gets of them. */
    final class Sender {
        final Pauses sendPauses = new Pauses();
        final Pauses deliveryPauses = new Pauses();
        private final Queue<String> acknowledged = new ConcurrentLinkedQueue<>();
        private final Map<String, Boolean> delivered = new ConcurrentHashMap<>();
        private final Map<Long, String> byOffset = new ConcurrentSkipListMap<>();
        private final Repeater repeater;

        /** The shard is null for plain sends. */
        private Sender(String shard) {
            String key = shard == null ? "plain" : shard;
            senders.put(key, this);
            repeater = closeLater(new Repeater(SEND_PAUSE, () -> {
                String body = unique(key);
                Message message = new Message(topic, key, body.getBytes(UTF_8));
                assertEquals(SendStatus.SEND_OK,
                    (shard == null ? unchanged.send(message) : unchanged.send(message, BY_SHARD, shard))
                        .getSendStatus());
                acknowledged.add(body);
                sendPauses.end();
            }));
        }

        private void receive(MessageExt message) {
            byOffset.put(message.getQueueOffset(), body(message));
            if (delivered.put(body(message), true) == null) {
                deliveryPauses.end();
            }
        }

        /** Waits until a send that begins after this call is acknowledged. */
        void awaitSuccess() {
            repeater.awaitSuccess();
        }

        /** Waits until the consumer has all that is acknowledged now. */
        void awaitDelivered() {
            List<String> expected = List.copyOf(acknowledged);
            eventually(() -> assertEquals(List.of(),
                expected.stream().filter(body -> !delivered.containsKey(body)).limit(10).toList(), "not delivered"));
        }

        void assertNoFailure() {
            repeater.assertNoFailure();
        }
    }

    @Override
    protected void deploy(Method test) {
        cluster = closeLater(new JoinedCluster(topic));
    }

    @Override
    protected String nameServerAddress() {
        return cluster.nameServerAddress();
    }

    /** Creates the topic on three shards, and starts one producer and one push consumer. */
    void startTraffic() throws Exception {
        List<String> shards = cluster.putTopic(topic, 3, 1);
        DefaultMQPushConsumer consumer = member();
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(message -> senders.get(message.getTags()).receive(message));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        startUnchanged(consumer);
        unchanged = startUnchanged(new DefaultMQProducer(unique("steady")));
        // The first request of a JVM loads classes, which on a busy machine outlasts a send's timeout.
        eventually(() -> unchanged.fetchPublishMessageQueues(topic));
        plain = new Sender(null);
        shards.forEach(shard -> ordered.add(new Sender(shard)));
        awaitTraffic();
    }

    /** Waits until a new message of each sender has reached the consumer. */
    void awaitTraffic() {
        senders.values().forEach(Sender::awaitSuccess);
        senders.values().forEach(Sender::awaitDelivered);
    }

    /** Gives each node SIGTERM, lets it take its time, and starts it again. */
    void restartInTurn() throws Exception {
        for (Node node : cluster.nodes()) {
            node.process().stop();
            assertEquals(0, node.process().awaitExit());
            senders.values().forEach(Sender::awaitSuccess);
            node.start();
            cluster.awaitSettled();
        }
    }

    /** Ends the traffic. All that was acknowledged must have been delivered, and ordered messages lie in order. */
    void stopTraffic() {
        senders.values().forEach(Sender::awaitSuccess);
        senders.values().forEach(sender -> sender.repeater.close());
        senders.values().forEach(Sender::awaitDelivered);
        for (Sender sender : ordered) {
            List<String> stored = new ArrayList<>(sender.byOffset.values());
            stored.retainAll(List.copyOf(sender.acknowledged));
            assertTrue(stored.equals(List.copyOf(sender.acknowledged)), () -> "reordered or repeated: " + stored);
        }
    }

    void assertNoSendFailed() {
        senders.values().forEach(Sender::assertNoFailure);
    }
}
