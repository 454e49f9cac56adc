package ogive.compat.cluster;

import static ogive.compat.harness.Await.eventually;
import static ogive.compat.harness.Server.BROKER_NAME;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.stream.Collectors;
import ogive.compat.harness.Node;
import ogive.compat.support.Inbox;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.TopicConfig;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** One topic on {@code broker-a} and {@code broker-b}. */
@SuppressWarnings("deprecation") // The accessor to a producer's routes.
class BrokerGroupsTest extends ClusterScenario {
    private final Queue<String> acknowledged = new ConcurrentLinkedQueue<>();
    private Node second;

    @BeforeEach
    void shareTheTopic() throws Exception {
        second = broker("b", "brokerName=broker-b").start();
        Node first = startAll(List.of(broker("a")));
        eventually(() -> assertEquals(1, at(nameServer).brokers("broker-b").size()));
        for (Node broker : List.of(first, second)) {
            admin.createAndUpdateTopicConfig(broker.address(), new TopicConfig(topic, 2, 2, 6));
        }
        eventually(() -> assertEquals(4, producer.fetchPublishMessageQueues(topic).size()));
    }

    @Test
    void clientsSpreadOverBothAndCarryOnWhenOneIsKilled() throws Exception {
        List<DefaultMQPushConsumer> consumers = List.of(member(), member());
        Inbox inbox = new Inbox();
        for (DefaultMQPushConsumer consumer : consumers) {
            start(consumer, inbox);
        }
        consumers.forEach(consumer -> awaitQueues(consumer, 2));
        inbox.awaitAll(sendAll(numbered("before", 8)));
        assertEquals(Set.of(BROKER_NAME, "broker-b"),
            inbox.deliveries().stream().map(each -> each.message().getBrokerName()).collect(Collectors.toSet()));

        second.kill();
        List<String> after = sendAll(numbered("after", 8));
        consumers.forEach(consumer -> awaitQueues(consumer, 1));
        inbox.awaitAll(after);
    }

    @Test
    void groupIsDrainedAndRemovedWithNoFailedSend() throws Exception {
        producer.setRetryTimesWhenSendFailed(0);
        Inbox inbox = consume();
        inbox.awaitAll(sendAll(numbered("before", 8)));
        Repeater sender = keepSending(acknowledged);

        admin.wipeWritePermOfBroker(nameServerAddress(), "broker-b");
        eventually(() -> assertEquals(Set.of(queue(0), queue(1)), Set.copyOf(
            producer.getDefaultMQProducerImpl().getTopicPublishInfoTable().get(topic).getMessageQueueList())));
        sender.awaitSuccess();
        inbox.awaitAll(List.copyOf(acknowledged));
        second.process().stop();
        eventually(() -> assertEquals(Map.of(), at(nameServer).brokers("broker-b")));

        sender.awaitSuccess();
        sender.close();
        sender.assertNoFailure();
        inbox.awaitAll(acknowledged);
    }
}
