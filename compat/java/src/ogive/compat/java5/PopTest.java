package ogive.compat.java5;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.Inbox;
import ogive.compat.support.OwnServer;
import ogive.compat.support.Popper;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.constant.ConsumeInitMode;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** POP over Remoting, on a topic of one queue. */
class PopTest extends Scenario {
    /** An invisible time that outlasts the test. */
    private static final Duration LONG = Duration.ofMinutes(10);
    /** One that the test waits out, but that leaves a busy machine time to acknowledge. */
    private static final Duration SHORT = Duration.ofSeconds(12);
    /** One within which the test does nothing. */
    private static final Duration BRIEF = Duration.ofSeconds(1);

    private Popper popper;

    @BeforeEach
    void createTopicAndGroup() throws Exception {
        createTopic(1);
        createGroup(16);
        popper = new Popper(instance(admin).getMQClientAPIImpl(), server.brokerAddress(), topic, group, TIMEOUT_MILLIS);
    }

    @Test
    void pushConsumersShareOneQueue() throws Exception {
        server.mqadmin("setConsumeMode -c DefaultCluster -t %s -g %s -m POP -q 8", topic, group);
        List<Inbox> inboxes = List.of(start(popping()), start(popping()));
        List<String> sent = new ArrayList<>();
        eventually(() -> {
            sent.addAll(sendAll(numbered(unique("m") + "-", 8)));
            inboxes.forEach(inbox -> assertFalse(inbox.bodies().isEmpty(), "a consumer has been given nothing"));
        });
        eventually(() -> assertEquals(sorted(sent.stream()),
            sorted(inboxes.stream().flatMap(inbox -> inbox.bodies().stream()))));
        awaitCommitted(0, sent.size());
    }

    @Test
    void pushConsumerIsGivenFailedMessageAgain() throws Exception {
        server.mqadmin("setConsumeMode -c DefaultCluster -t %s -g %s -m POP -q 8", topic, group);
        String id = send("flaky").getMsgId();
        List<Inbox.Delivery> deliveries = start(popping(), new Inbox(each -> each.reconsumeTimes() > 0)).await(2);

        assertEquals(List.of(0, 1), deliveries.stream().map(Inbox.Delivery::reconsumeTimes).toList());
        assertEquals(id, deliveries.get(1).message().getMsgId());
        assertEquals(topic, deliveries.get(1).message().getTopic());
        assertNotNull(deliveries.get(1).message().getProperty("POP_CK"), "it was pulled, not popped");
        awaitCommitted(0, 1);
    }

    @Test
    void onlyUnacknowledgedMessageReturns() throws Exception {
        sendAll(numbered("m", 3));
        long began = System.currentTimeMillis();
        List<MessageExt> batch = pop(3, SHORT);
        assertTrue(popper.ack(batch.get(2)));
        assertTrue(popper.ack(batch.get(0)));

        MessageExt again = expect("m1");
        assertTrue(System.currentTimeMillis() >= began + SHORT.toMillis(), "it returned early");
        assertEquals(1, again.getReconsumeTimes());
        assertTrue(popper.ack(again));
        send("last");
        expect("last");
    }

    @Test
    void batchIsAcknowledgedInOneRequest() throws Exception {
        sendAll(numbered("m", 12));
        List<MessageExt> batch = new ArrayList<>(pop(12, SHORT));
        batch.remove(9);
        assertTrue(popper.ackBatch(batch));
        assertTrue(popper.ackBatch(List.of(expect("m9"))));
        awaitCommitted(0, 12);
    }

    @Test
    void invisibleTimeCanBeLengthenedAndShortened() throws Exception {
        sendAll(List.of("lengthened", "acknowledged", "left"));
        List<MessageExt> batch = pop(3, SHORT);
        assertTrue(popper.changeInvisibleTime(batch.get(0), LONG));
        assertTrue(popper.changeInvisibleTime(batch.get(1), SHORT));
        assertTrue(popper.ack(batch.get(1)));
        expect("left");
        assertTrue(popper.changeInvisibleTime(batch.get(0), BRIEF));
        expect("lengthened");
    }

    @Test
    @OgiveOnly("answers success to any handle that it can parse")
    void staleHandleIsRefused() throws Exception {
        send("slow");
        MessageExt stale = pop(1, BRIEF).get(0);
        MessageExt fresh = expect("slow");
        assertFalse(popper.ack(stale));
        assertFalse(popper.changeInvisibleTime(stale, LONG));
        assertTrue(popper.changeInvisibleTime(fresh, BRIEF));
        expect("slow");
    }

    @Test
    void filterComesWithTheRequest() throws Exception {
        for (String amount : List.of("5", "50")) {
            send(message(amount, "amount", amount));
        }
        PopMessageRequestHeader request = popper.request(32, LONG);
        request.setExpType("SQL92");
        request.setExp("amount > 10");
        assertEquals(List.of("50"), bodies(pop(request, 1)));
    }

    @Test
    @OwnServer({"initPopOffsetByCheckMsgInMem=false", "replayYoungTopics=false"})
    void newGroupMayStartAtTheEnd() throws Exception {
        sendAll(numbered("old", 3));
        eventually(() -> assertEquals(3, admin.maxOffset(queue(0))));
        PopMessageRequestHeader request = popper.request(32, LONG);
        request.setInitMode(ConsumeInitMode.MAX);
        // Apache starts at the last message rather than behind it.
        assertTrue(List.of("old2").containsAll(bodies(popper.pop(request))));
        send("new");
        expect("new");
    }

    @Test
    void orderedPopHoldsBackSuccessor() throws Exception {
        sendAll(List.of("first", "second"));
        PopMessageRequestHeader request = popper.request(1, BRIEF);
        request.setOrder(true);
        assertEquals(List.of("first"), bodies(pop(request, 1)));
        request.setInvisibleTime(LONG.toMillis());
        MessageExt again = pop(request, 1).get(0);
        assertEquals("first", body(again));
        assertEquals(1, again.getReconsumeTimes());
        assertEquals(List.of(), popper.pop(request));
        assertTrue(popper.ack(again));
        assertEquals(List.of("second"), bodies(pop(request, 1)));
    }

    @Test
    @OgiveOnly("leaves it to the client, which drops the message after four hours")
    void messageThatKeepsExpiringIsDeadLettered() throws Exception {
        createGroup(1);
        send("poison");
        pop(1, BRIEF);
        pop(1, BRIEF);
        eventually(() -> {
            assertEquals(List.of(), popper.pop(popper.request(1, LONG)));
            assertEquals(0, admin.examineConsumeStats(group, topic).computeTotalDiff());
        });
        assertEquals(List.of("poison"), bodies(awaitStored("%DLQ%" + group)));
    }

    @Test
    @OwnServer
    @OgiveOnly("writes offsets every 5 seconds, so after a kill it repeats what was acknowledged")
    void leasesAndAcknowledgementsSurviveCrash() throws Exception {
        sendAll(List.of("held", "acknowledged", "abandoned"));
        MessageExt held = pop(1, LONG).get(0);
        assertTrue(popper.ack(pop(2, SHORT).get(0)));
        crash();
        assertEquals(1, expect("abandoned").getReconsumeTimes());
        assertTrue(popper.changeInvisibleTime(held, BRIEF));
        expect("held");
    }

    private void createGroup(int retries) throws Exception {
        SubscriptionGroupConfig config = new SubscriptionGroupConfig();
        config.setGroupName(group);
        config.setRetryMaxTimes(retries);
        admin.createAndUpdateSubscriptionGroupConfig(server.brokerAddress(), config);
    }

    private DefaultMQPushConsumer popping() throws Exception {
        DefaultMQPushConsumer consumer = member();
        consumer.setClientRebalance(false);
        return consumer;
    }

    /** Pops until at least {@code count} messages have come. */
    private List<MessageExt> pop(PopMessageRequestHeader request, int count) throws Exception {
        List<MessageExt> messages = new ArrayList<>();
        long deadline = System.nanoTime() + Duration.ofSeconds(90).toNanos();
        while (messages.size() < count) {
            assertTrue(System.nanoTime() < deadline, () -> "of " + count + " came only " + bodies(messages));
            messages.addAll(popper.pop(request));
        }
        return messages;
    }

    private List<MessageExt> pop(int count, Duration invisible) throws Exception {
        return pop(popper.request(count, invisible), count);
    }

    /** Asserts that this message comes next and alone, and keeps it invisible. */
    private MessageExt expect(String body) throws Exception {
        List<MessageExt> messages = pop(popper.request(32, LONG), 1);
        assertEquals(List.of(body), bodies(messages));
        return messages.get(0);
    }

    private static List<String> sorted(Stream<String> bodies) {
        return bodies.sorted().toList();
    }
}
