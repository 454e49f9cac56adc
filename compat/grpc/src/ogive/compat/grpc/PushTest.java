package ogive.compat.grpc;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.junit.jupiter.api.Test;

class PushTest extends GrpcScenario {
    @Test
    void everyMessageIsDeliveredAndAcknowledged() throws Exception {
        createTopic(4);
        List<String> sent = new ArrayList<>(publish(numbered("before", 40)));
        Listener listener = listen(message -> true);
        listener.await(sent.size());
        sent.addAll(publish(numbered("after", 10)));
        listener.await(sent.size());
        awaitLag(0);
        assertEquals(sorted(sent), sorted(listener.bodies()));
    }

    @Test
    void failingMessageBacksOffAndIsDeadLettered() throws Exception {
        createTopic(1);
        createGroup(config -> retry(config, 2, BRIEF));
        SendReceipt receipt = publish(draft("poison").setTag("t"));
        Listener listener = listen(message -> false);

        MessageView letter = deadLetter();
        assertEquals(receipt.getMessageId(), letter.getMessageId());
        assertEquals("poison", text(letter));
        assertEquals(Optional.of("t"), letter.getTag());
        List<Listener.Call> calls = listener.await(3);
        assertEquals(List.of(1, 2, 3), calls.stream().map(Listener.Call::attempt).toList());
        assertTrue(calls.get(2).at() - calls.get(0).at() >= 2 * BRIEF.toMillis(), "it did not back off");
    }
}
