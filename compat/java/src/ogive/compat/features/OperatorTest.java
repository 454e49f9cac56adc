package ogive.compat.features;

import static ogive.compat.harness.Await.clockPasses;
import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import ogive.compat.harness.Child;
import ogive.compat.harness.Implementation;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.Inbox;
import ogive.compat.support.Inbox.Delivery;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.junit.jupiter.api.Test;

/** What an operator sets, as an unchanged client meets it. */
@OgiveOnly("has none of these attributes and commands")
class OperatorTest extends Scenario {
    @Test
    void consumedMessagesGoAndTheConsumerGoesOn() throws Exception {
        createTopic(1, "+retention.consumed=true,+retention.size=1GB,+retention.age=30d");
        Inbox inbox = consume();
        inbox.expect(sendAll(List.of("a", "b")));
        eventually(() -> assertEquals(2, admin.minOffset(queue(0))));
        send("c");
        inbox.expect("a", "b", "c");
    }

    @Test
    void expiredMessageIsNotDelivered() throws Exception {
        createTopic(1, "+message.expiry=1h");
        send(message("expired", "EXPIRES_AFTER_MS", "1"));
        send("fresh");
        consume().expect("fresh");
    }

    @Test
    void pausedGroupWaitsAndSkipsWhatWasPurgedMeanwhile() throws Exception {
        createTopic(1);
        setGroup("+paused=true");
        DefaultMQPushConsumer member = member();
        Inbox inbox = start(member);
        awaitQueues(member, 1);
        send("purged");
        clockPasses(System.currentTimeMillis() + 1000);
        Child.run(Implementation.OGIVE_BINARY, "topic", "purge", topic, "--yes", "-n", nameServerAddress());
        send("kept");
        setGroup("-paused");
        inbox.expect("kept");
    }

    @Test
    void ratesSlowProducerAndConsumerWithoutAnError() throws Exception {
        createTopic(2, "+rate.send=20");
        setGroup("+rate.consume=10");
        long sending = System.currentTimeMillis();
        List<String> sent = sendAll(numbered("m", 50));
        long consuming = System.currentTimeMillis();
        assertTrue(consuming - sending >= 1400, "20 pass at once, and 30 take 1.5 s");
        consume().awaitAll(sent);
        assertTrue(System.currentTimeMillis() - consuming >= 3900, "10 pass at once, and 40 take 4 s");
    }

    @Test
    void redriveReachesThatGroupAlone() throws Exception {
        createTopic(1);
        AtomicBoolean mended = new AtomicBoolean();
        DefaultMQPushConsumer member = member();
        member.setMaxReconsumeTimes(0);
        Inbox inbox = start(member, new Inbox(delivery -> mended.get()));
        String id = send("dies").getMsgId();
        awaitStored("%DLQ%" + group);

        mended.set(true);
        Child.run(Implementation.OGIVE_BINARY, "dlq", "redrive", group, "--wait", "-n", nameServerAddress());
        Delivery again = inbox.await(2).get(1);
        assertEquals(List.of(topic, id, 0),
            List.of(again.message().getTopic(), again.message().getMsgId(), again.reconsumeTimes()));
        assertEquals(1, admin.maxOffset(queue(0)));
    }

    private void setGroup(String attributes) throws Exception {
        server.mqadmin("updateSubGroup -c DefaultCluster -g %s --attributes=%s", group, attributes);
    }
}
