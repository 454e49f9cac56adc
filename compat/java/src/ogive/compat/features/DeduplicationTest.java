package ogive.compat.features;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.OwnServer;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;

@OgiveOnly("has no deduplication")
class DeduplicationTest extends Scenario {
    @Test
    void repeatedUniqueIdGetsTheFirstResult() throws Exception {
        createTopic(2, "+dedup.window=10m");
        Message message = message("once");
        SendResult first = producer.send(message, queue(0));

        assertSamePlace(first, producer.send(message, queue(1)));
        producer.send(message("once"), queue(0));
        assertEquals(List.of(2L, 0L), List.of(admin.maxOffset(queue(0)), admin.maxOffset(queue(1))));
    }

    @Test
    void repeatedKeyGetsTheFirstResult() throws Exception {
        createTopic(1, "+dedup.window=10m,+dedup.key=order");
        SendResult first = send(message("first", "order", "1"));

        assertSamePlace(first, send(message("repeat", "order", "1")));
        send(message("other", "order", "2"));
        sendAll(List.of("no key", "no key"));
        consume().expect("first", "other", "no key", "no key");
    }

    @Test
    void repeatAfterTheWindowIsStored() throws Exception {
        createTopic(1, "+dedup.window=2s");
        Message message = message("twice");
        send(message);
        eventually(() -> assertEquals(1, send(message).getQueueOffset()));

        List<MessageExt> both = stored(queue(0));
        assertTrue(both.get(1).getStoreTimestamp() - both.get(0).getStoreTimestamp() >= 2000);
    }

    @Test
    @OwnServer
    void windowSurvivesCrash() throws Exception {
        createTopic(1, "+dedup.window=10m");
        Message message = message("once");
        SendResult first = send(message);
        crash();

        assertSamePlace(first, send(message));
        assertEquals(List.of("once"), bodies(stored(queue(0))));
    }

    private static void assertSamePlace(SendResult first, SendResult repeat) {
        assertEquals(first.getMessageQueue(), repeat.getMessageQueue());
        assertEquals(first.getQueueOffset(), repeat.getQueueOffset());
        assertEquals(first.getOffsetMsgId(), repeat.getOffsetMsgId());
    }
}
