package ogive.compat.grpc;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Optional;
import ogive.compat.harness.Await;
import ogive.compat.harness.OgiveOnly;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.client.java.message.MessageViewImpl;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

class SendTest extends GrpcScenario {
    @Test
    void everyFieldArrives() throws Exception {
        createTopic(2);
        long before = System.currentTimeMillis();
        SendReceipt receipt = publish(draft("grüße").setTag("paid").setKeys("k1", "k2").addProperty("city", "杭州"));

        MessageView message = receive(simpleConsumer(), LONG);
        assertEquals(receipt.getMessageId(), message.getMessageId());
        assertEquals(topic, message.getTopic());
        assertEquals("grüße", text(message));
        assertEquals(Optional.of("paid"), message.getTag());
        assertEquals(List.of("k1", "k2"), sorted(List.copyOf(message.getKeys())));
        assertEquals("杭州", message.getProperties().get("city"));
        assertFalse(message.getProperties().containsKey("UNIQ_KEY"), "a system property shows");
        assertEquals(1, message.getDeliveryAttempt());
        assertTrue(message.getBornTimestamp() >= before && message.getBornTimestamp() <= System.currentTimeMillis());
        assertFalse(((MessageViewImpl) message).isCorrupted(), "the digest is wrong");
    }

    @Test
    void largestBodyArrives() throws Exception {
        createTopic(1);
        publish(draft("replaced").setBody(noise(MAX_BODY)));
        assertArrayEquals(noise(MAX_BODY), bytes(receive(simpleConsumer(), LONG)));
    }

    @Test
    void topicWithDeclaredTypeTakesNoOther() throws Exception {
        createTopic(1, TopicMessageType.FIFO);
        assertThrows(IllegalArgumentException.class, () -> publish(draft("plain")));
        publish(draft("ordered").setMessageGroup("g"));
        expect(simpleConsumer(), "ordered");
    }

    @Test
    @OgiveOnly("creates no topic over gRPC, and takes only normal messages where no type is declared")
    void newTopicTakesEveryType() throws Exception {
        publish(draft("normal"));
        publish(draft("fifo").setMessageGroup("g"));
        publish(draft("delay").setDeliveryTimestamp(System.currentTimeMillis() + 100));
        publish(draft("priority").setPriority(1));
        Producer sender = dismissLater(SDK.newProducerBuilder().setClientConfiguration(connection().build())
            .setTopics(topic).setTransactionChecker(message -> TransactionResolution.UNKNOWN).build());
        Transaction transaction = sender.beginTransaction();
        sender.send(draft("transaction").build(), transaction);
        transaction.commit();

        assertEquals(List.of("delay", "fifo", "normal", "priority", "transaction"),
            sorted(texts(receive(simpleConsumer(), 5, LONG))));
    }

    @Test
    @OgiveOnly("creates no topic over gRPC, so the consumer fails to start")
    void consumerMayStartBeforeTheTopicExists() throws Exception {
        Listener listener = listen(message -> true);
        publish(draft("first"));
        assertEquals(List.of("first"), listener.awaitBodies(1));
    }

    @Test
    void delayedMessageWaitsUnlessItIsRecalled() throws Exception {
        createTopic(1, TopicMessageType.DELAY);
        SimpleConsumer consumer = simpleConsumer();
        publisher();
        long due = System.currentTimeMillis() + SHORT.toMillis();
        SendReceipt recalled = publish(draft("recalled").setDeliveryTimestamp(due));
        assertEquals(recalled.getMessageId(),
            publisher().recallMessage(topic, recalled.getRecallHandle()).getMessageId());
        SendReceipt kept = publish(draft("kept").setDeliveryTimestamp(due + 2000));

        MessageView message = receive(consumer, LONG);
        // Apache rounds the time down to a second.
        assertTrue(System.currentTimeMillis() >= due + 1000, "it came early");
        assertEquals("kept", text(message));
        assertEquals(Optional.of(due + 2000), message.getDeliveryTimestamp());
        Await.clockPasses(due + 2000);
        assertThrows(ClientException.class, () -> publisher().recallMessage(topic, kept.getRecallHandle()));
    }

    @Test
    void higherPriorityComesFirst() throws Exception {
        createTopic(4, TopicMessageType.PRIORITY);
        for (int priority : List.of(1, 0, 9, 2)) {
            publish(draft("p" + priority).setPriority(priority));
        }
        for (int id = 0; id < 4; id++) {
            MessageQueue queue = queue(id);
            eventually(() -> assertEquals(1, admin.maxOffset(queue)));
        }
        SimpleConsumer consumer = simpleConsumer();
        for (int priority : List.of(9, 2, 1, 0)) {
            MessageView message = receive(consumer, LONG);
            assertEquals("p" + priority, text(message));
            assertEquals(Optional.of(priority), message.getPriority());
        }
    }
}
