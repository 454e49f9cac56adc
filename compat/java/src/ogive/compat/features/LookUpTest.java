package ogive.compat.features;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import java.util.Set;
import ogive.compat.harness.Await;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.OwnServer;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;

class LookUpTest extends Scenario {
    @Test
    void byKey() throws Exception {
        createTopic(2);
        send(message("first", "KEYS", "order-1 shared"));
        send(message("second", "KEYS", "order-2 shared"));

        eventually(() -> assertEquals(Set.of("first", "second"), Set.copyOf(find("shared", 0))));
        assertEquals(List.of("first"), find("order-1", 0));
        assertThrows(MQClientException.class, () -> find("order", 0));
        assertThrows(MQClientException.class, () -> find("shared", System.currentTimeMillis() + 60_000));
    }

    @Test
    @OgiveOnly("answers with whatever has the key's hash")
    void byKeyAmongEqualHashes() throws Exception {
        createTopic(1);
        for (String key : List.of("BB", "Aa", "BB")) {
            send(message(key, "KEYS", key));
        }
        // The client filters again, so ask for one message: the wrong one would leave the reply empty.
        assertEquals(List.of("Aa"), bodies(admin.queryMessage(topic, "Aa", 1, 0, Long.MAX_VALUE).getMessageList()));
    }

    @Test
    void byUniqueIdAndByOffsetId() throws Exception {
        createTopic(1);
        send("other");
        SendResult sent = send("wanted");

        eventually(() -> assertEquals("wanted", body(admin.viewMessage(topic, sent.getMsgId()))));
        assertEquals("wanted", body(admin.viewMessage(topic, sent.getOffsetMsgId())));
    }

    @Test
    void offsetByTime() throws Exception {
        createTopic(1);
        send("single");
        long beforeBatch = Await.freshMillis();
        producer.send(numbered("batch", 5).stream().map(this::message).toList());
        long afterBatch = Await.freshMillis();
        send("last");
        List<MessageExt> all = stored(queue(0));

        assertEquals(0, admin.searchOffset(queue(0), 0));
        assertEquals(1, admin.searchOffset(queue(0), beforeBatch));
        assertEquals(1, admin.searchOffset(queue(0), all.get(3).getStoreTimestamp()));
        assertEquals(6, admin.searchOffset(queue(0), afterBatch));
        assertEquals(7, admin.searchOffset(queue(0), Await.freshMillis()));
        assertEquals(List.of(0L, 7L), List.of(admin.minOffset(queue(0)), admin.maxOffset(queue(0))));
        assertEquals(all.get(0).getStoreTimestamp(), admin.earliestMsgStoreTime(queue(0)));
    }

    @Test
    @OwnServer
    void lookUpsSurviveCrash() throws Exception {
        createTopic(1);
        SendResult sent = send(message("wanted", "KEYS", "key"));
        crash();

        eventually(() -> assertEquals(Set.of("wanted"), Set.copyOf(find("key", 0))));
        assertEquals("wanted", body(admin.viewMessage(topic, sent.getMsgId())));
        assertEquals("wanted", body(admin.viewMessage(topic, sent.getOffsetMsgId())));
    }

    private List<String> find(String key, long since) throws Exception {
        return bodies(admin.queryMessage(topic, key, 32, since, Long.MAX_VALUE).getMessageList());
    }
}
