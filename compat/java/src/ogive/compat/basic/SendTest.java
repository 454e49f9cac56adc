package ogive.compat.basic;

import static java.nio.charset.StandardCharsets.UTF_8;
import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.net.InetSocketAddress;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.stream.LongStream;
import ogive.compat.support.Inbox;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;

class SendTest extends Scenario {
    @Test
    void messageArrivesAsSent() throws Exception {
        createTopic(1);
        Message message = new Message(topic, "标签", "key-1 key-2", 7, "héllo".getBytes(UTF_8), true);
        message.putUserProperty("note", "\"quoted\" \\ 值 😀");
        long before = System.currentTimeMillis();
        SendResult result = send(message);

        MessageExt received = consume().await("héllo").message();
        assertEquals(topic, received.getTopic());
        assertEquals("标签", received.getTags());
        assertEquals("key-1 key-2", received.getKeys());
        assertEquals(7, received.getFlag());
        assertEquals(message.getUserProperty("note"), received.getUserProperty("note"));
        assertEquals(result.getMsgId(), received.getMsgId());
        assertEquals(result.getOffsetMsgId(), ((MessageClientExt) received).getOffsetMsgId());
        assertEquals(new InetSocketAddress("127.0.0.1", server.brokerPort()), received.getStoreHost());
        assertTrue(before <= received.getBornTimestamp());
        assertTrue(received.getBornTimestamp() <= received.getStoreTimestamp());
    }

    @Test
    void asynchronousSendsAreEachAnswered() throws Exception {
        createTopic(1);
        List<String> bodies = numbered("m", 200);
        Map<Long, String> byOffset = new ConcurrentHashMap<>();
        Queue<Throwable> failures = new ConcurrentLinkedQueue<>();
        for (String body : bodies) {
            producer.send(message(body), new SendCallback() {
                @Override
                public void onSuccess(SendResult result) {
                    byOffset.put(result.getQueueOffset(), body);
                }

                @Override
                public void onException(Throwable failure) {
                    failures.add(failure);
                }
            });
        }
        eventually(() -> assertEquals(bodies.size(), byOffset.size(), failures::toString));
        consume().expect(LongStream.range(0, bodies.size()).mapToObj(byOffset::get).toList());
    }

    @Test
    void oneWaySendsArrive() throws Exception {
        createTopic(2);
        List<String> bodies = numbered("m", 50);
        for (String body : bodies) {
            producer.sendOneway(message(body));
        }
        consume().awaitAll(bodies);
    }

    @Test
    void batchBecomesConsecutiveMessages() throws Exception {
        createTopic(1);
        send("single");
        SendResult result = producer.send(List.of(message("a", "n", "1"), message("b"), message("c", "n", "3")));

        List<MessageExt> batch = stored(queue(0)).subList(1, 4);
        assertEquals(1, result.getQueueOffset());
        assertEquals(List.of("a", "b", "c"), bodies(batch));
        assertEquals(Arrays.asList("1", null, "3"), batch.stream().map(each -> each.getProperty("n")).toList());
        assertEquals(List.of(result.getOffsetMsgId().split(",")),
            batch.stream().map(each -> ((MessageClientExt) each).getOffsetMsgId()).toList());
    }

    @Test
    void chosenQueueGetsTheMessage() throws Exception {
        createTopic(4);
        producer.send(message("named"), queue(2));
        SendResult selected = producer.send(message("selected"), (queues, message, key) -> queues.get(2), null);

        assertEquals(queue(2), selected.getMessageQueue());
        assertEquals(1, selected.getQueueOffset());
        assertEquals(List.of("named", "selected"), bodies(stored(queue(2))));
    }

    @Test
    void queueOutOfRangeIsRefused() throws Exception {
        createTopic(4);
        assertThrows(MQBrokerException.class, () -> producer.send(message("lost"), queue(4)));
    }

    @Test
    void compressedBodyStaysCompressed() throws Exception {
        createTopic(1);
        String body = "compress me ".repeat(10_000);
        send(body);
        assertTrue(consume().await(body).message().getStoreSize() < body.length() / 10);
    }

    @Test
    void largestBodyPassesAndOneByteMoreIsRefused() throws Exception {
        createTopic(1);
        producer.setMaxMessageSize(2 * MAX_BODY);
        producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        Message tooLarge = new Message(topic, noise(MAX_BODY + 1));

        assertEquals(13, assertThrows(MQBrokerException.class, () -> send(tooLarge)).getResponseCode());
        assertEquals(0, send(new Message(topic, noise(MAX_BODY))).getQueueOffset());
        assertArrayEquals(noise(MAX_BODY), stored(queue(0)).get(0).getBody());
    }

    @Test
    void firstSendCreatesTheTopic() throws Exception {
        Inbox startedEarlier = start(lastOffsetMember());
        send("first");
        startedEarlier.expect("first");
        assertEquals(4, producer.fetchPublishMessageQueues(topic).size());
    }

    @Test
    void vipPortTakesSends() throws Exception {
        createTopic(1);
        DefaultMQProducer vip = new DefaultMQProducer(unique("vip"));
        vip.setVipChannelEnabled(true);
        start(vip).send(message("vip"));
        consume().expect("vip");
    }
}
