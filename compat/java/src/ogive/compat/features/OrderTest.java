package ogive.compat.features;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import ogive.compat.support.Inbox;
import ogive.compat.support.Inbox.Delivery;
import ogive.compat.support.OwnServer;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

class OrderTest extends Scenario {
    private static final int QUEUES = 4;

    @Test
    void orderHoldsAcrossRebalances() throws Exception {
        createTopic(QUEUES);
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer first = startOrderly(inbox);
        inbox.awaitAll(sendToEachQueue("alone"));

        DefaultMQPushConsumer second = startOrderly(inbox);
        sendToEachQueue("joining");
        awaitQueues(second, QUEUES / 2);
        inbox.awaitAll(sendToEachQueue("both"));

        first.shutdown();
        inbox.awaitAll(sendToEachQueue("left"));
        assertInOrder(inbox);
    }

    @Test
    @OwnServer
    void orderHoldsAcrossCrash() throws Exception {
        createTopic(QUEUES);
        Inbox inbox = new Inbox();
        awaitQueues(startOrderly(inbox), QUEUES);
        sendToEachQueue("before");
        crash();
        inbox.awaitAll(sendToEachQueue("after"));
        assertInOrder(inbox);
    }

    @Test
    void failingMessageBlocksOnlyItsQueue() throws Exception {
        createTopic(2);
        producer.send(List.of(message("stuck"), message("behind")), queue(0));
        AtomicBoolean mended = new AtomicBoolean();
        Inbox inbox = new Inbox(delivery -> mended.get() || !delivery.body().equals("stuck"));
        startOrderly(inbox);
        inbox.await(2);

        producer.send(message("beside"), queue(1));
        inbox.await("beside");
        assertFalse(inbox.bodies().contains("behind"));
        mended.set(true);
        inbox.await("behind");
    }

    @Test
    void exhaustedMessageIsDeadLetteredAndItsQueueGoesOn() throws Exception {
        createTopic(1);
        sendAll(List.of("poison", "behind"));
        Inbox inbox = new Inbox(delivery -> delivery.body().equals("behind"));
        DefaultMQPushConsumer consumer = orderlyMember(inbox);
        consumer.setMaxReconsumeTimes(2);
        start(consumer);
        // This producer sends the dead letter. If it gives up, after 3 s by default, the message comes once more.
        instance(consumer).getDefaultMQProducer().setSendMsgTimeout(TIMEOUT_MILLIS);

        inbox.expect("poison", "poison", "poison", "behind");
        assertEquals(List.of("poison"), bodies(awaitStored("%DLQ%" + group)));
    }

    private DefaultMQPushConsumer orderlyMember(Inbox inbox) throws MQClientException {
        DefaultMQPushConsumer consumer = member();
        consumer.registerMessageListener(inbox.orderly());
        consumer.setSuspendCurrentQueueTimeMillis(100);
        return consumer;
    }

    private DefaultMQPushConsumer startOrderly(Inbox inbox) throws MQClientException {
        DefaultMQPushConsumer consumer = orderlyMember(inbox);
        start(consumer);
        return consumer;
    }

    private List<String> sendToEachQueue(String prefix) throws Exception {
        List<String> bodies = numbered(prefix, 25 * QUEUES);
        for (int i = 0; i < bodies.size(); i++) {
            producer.send(message(bodies.get(i)), queue(i % QUEUES));
        }
        return bodies;
    }

    /** A queue that changes hands may repeat messages, but never skips one. */
    private void assertInOrder(Inbox inbox) throws Exception {
        for (int id = 0; id < QUEUES; id++) {
            MessageQueue queue = queue(id);
            assertEquals(bodies(stored(queue)), inbox.deliveries().stream()
                .filter(each -> each.message().getQueueId() == queue.getQueueId()).map(Delivery::body).distinct()
                .toList());
        }
    }
}
