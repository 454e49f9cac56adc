package ogive.compat.grpc;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Optional;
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
