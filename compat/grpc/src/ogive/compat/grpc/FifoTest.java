package ogive.compat.grpc;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Optional;
import ogive.compat.harness.OgiveOnly;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.junit.jupiter.api.Test;

class FifoTest extends GrpcScenario {
    @Test
    void eachMessageGroupArrivesInOrder() throws Exception {
        createOrdered(4, 16);
        List<String> keys = List.of("a", "b", "c");
        for (int i = 0; i < 15; i++) {
            for (String key : keys) {
                publish(draft(key + i).setMessageGroup(key));
            }
        }
        List<Listener.Call> calls = listen(message -> true).await(45);
        for (String key : keys) {
            assertEquals(numbered(key, 15), calls.stream()
                .filter(call -> call.message().getMessageGroup().equals(Optional.of(key)))
                .map(Listener.Call::body).toList());
        }
    }

    @Test
    void expiredMessageComesBeforeItsSuccessor() throws Exception {
        createOrdered(1, 16);
        publishInOrder("a", 2);
        SimpleConsumer consumer = simpleConsumer();
        assertEquals("a0", text(receive(consumer, BRIEF)));
        MessageView again = receive(consumer, LONG);
        assertEquals("a0", text(again));
        assertEquals(2, again.getDeliveryAttempt());
        consumer.ack(again);
        expect(consumer, "a1");
    }

    @Test
    @OgiveOnly("blocks the whole queue")
    void stuckMessageGroupBlocksNoOther() throws Exception {
        createOrdered(1, 16);
        publishInOrder("a", 3);
        publishInOrder("b", 2);
        SimpleConsumer slow = simpleConsumer();
        MessageView stuck = receive(slow, LONG);
        assertEquals("a0", text(stuck));

        SimpleConsumer other = simpleConsumer();
        expect(other, "b0", "b1");
        slow.ack(stuck);
        expect(other, "a1", "a2");
    }

    @Test
    void failingMessageIsDeadLetteredBeforeItsSuccessorComes() throws Exception {
        createOrdered(1, 1);
        publishInOrder("a", 2);
        Listener listener = listen(message -> !text(message).equals("a0"));
        assertEquals(List.of("a0", "a0", "a1"), listener.awaitBodies(3));
        assertEquals("a0", text(deadLetter()));
        long buried = awaitStored("%DLQ%" + group).get(0).getStoreTimestamp();
        assertTrue(buried <= listener.await(3).get(2).at(), "its successor came first");
    }

    private void createOrdered(int queues, int retries) throws Exception {
        createTopic(queues, TopicMessageType.FIFO);
        createGroup(config -> {
            config.setConsumeMessageOrderly(true);
            retry(config, retries, BRIEF);
        });
    }

    private void publishInOrder(String key, int count) throws Exception {
        for (String body : numbered(key, count)) {
            publish(draft(body).setMessageGroup(key));
        }
    }
}
