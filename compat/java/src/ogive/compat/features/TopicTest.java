package ogive.compat.features;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.Inbox;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.junit.jupiter.api.Test;

/** Namespaces, permissions and queue counts. */
@SuppressWarnings("deprecation") // The pull consumer, and namespaces as a prefix.
class TopicTest extends Scenario {
    @Test
    void namespacesKeepEqualNamesApartThroughRetries() throws Exception {
        for (String namespace : List.of("red", "blue")) {
            start(new DefaultMQProducer(namespace, unique("producer"))).send(message(namespace));
        }
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer("blue", group);
        consumer.subscribe(topic, "*");
        Inbox inbox = start(consumer, new Inbox(delivery -> delivery.reconsumeTimes() > 0));

        assertEquals(topic, inbox.await(2).get(1).message().getTopic());
        inbox.expect("blue", "blue");
    }

    @Test
    void writeOnlyTopicRefusesPulls() throws Exception {
        createTopic(1);
        updateTopic(new TopicConfig(topic, 1, 1, 2));
        send("accepted");
        DefaultMQPullConsumer consumer = pullConsumer(group);
        assertEquals(16,
            assertThrows(MQBrokerException.class, () -> consumer.pull(queue(0), "*", 0, 1)).getResponseCode());
    }

    @Test
    void readOnlyTopicOffersNoQueueToProducers() throws Exception {
        makeReadOnly();
        eventually(() -> assertThrows(MQClientException.class, () -> producer.fetchPublishMessageQueues(topic)));
        consume().expect("earlier");
    }

    @Test
    @OgiveOnly("enforces write permission only through the route")
    void readOnlyTopicRefusesSends() throws Exception {
        makeReadOnly();
        assertEquals(16,
            assertThrows(MQBrokerException.class, () -> producer.send(message("late"), queue(0))).getResponseCode());
    }

    @Test
    void runningConsumerFollowsTheQueueCount() throws Exception {
        createTopic(1);
        DefaultMQPushConsumer consumer = member();
        Inbox inbox = start(consumer);
        awaitQueues(consumer, 1);

        createTopic(3);
        producer.send(message("in a new queue"), queue(2));
        inbox.expect("in a new queue");

        createTopic(2);
        awaitQueues(consumer, 2);
        assertThrows(MQBrokerException.class, () -> producer.send(message("in a lost queue"), queue(2)));
    }

    private void makeReadOnly() throws Exception {
        createTopic(1);
        send("earlier");
        updateTopic(new TopicConfig(topic, 1, 1, 4));
    }
}
