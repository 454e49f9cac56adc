package ogive.compat.grpc;

import static ogive.compat.harness.Await.eventually;
import static ogive.compat.harness.Server.BROKER_NAME;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import ogive.compat.harness.Await;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.OwnServer;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.java.message.MessageViewImpl;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** A simple consumer's hold on the messages that it has received. */
class LeaseTest extends GrpcScenario {
    @BeforeEach
    void createTheTopic() throws Exception {
        createTopic(1);
    }

    @Test
    void consumersShareOneQueue() throws Exception {
        List<String> sent = publish(numbered("m", 9));
        List<MessageView> received = new ArrayList<>();
        for (int i = 0; i < 3; i++) {
            received.addAll(receive(simpleConsumer(), 3, LONG));
        }
        assertEquals(sent, texts(received));
    }

    @Test
    void onlyUnacknowledgedMessageReturns() throws Exception {
        publish(numbered("m", 3));
        SimpleConsumer consumer = simpleConsumer();
        long began = System.currentTimeMillis();
        List<MessageView> batch = receive(consumer, 3, SHORT);
        consumer.ack(batch.get(2));
        consumer.ack(batch.get(0));

        MessageView again = receive(consumer, LONG);
        assertTrue(System.currentTimeMillis() >= began + SHORT.toMillis(), "it returned early");
        assertEquals(batch.get(1).getMessageId(), again.getMessageId());
        assertEquals(topic, again.getTopic());
        assertEquals(2, again.getDeliveryAttempt());
        consumer.ack(again);
        publish(draft("last"));
        expect(consumer, "last");
    }

    @Test
    void invisibleTimeCanBeLengthenedAndShortened() throws Exception {
        publish(List.of("lengthened", "left"));
        SimpleConsumer consumer = simpleConsumer();
        MessageView lengthened = receive(consumer, 2, SHORT).get(0);
        consumer.changeInvisibleDuration(lengthened, LONG);
        expect(consumer, "left");
        consumer.changeInvisibleDuration(lengthened, BRIEF);
        expect(consumer, "lengthened");
    }

    @Test
    void acknowledgementAfterChangeHolds() throws Exception {
        publish(List.of("returns", "acknowledged"));
        SimpleConsumer consumer = simpleConsumer();
        List<MessageView> batch = receive(consumer, 2, LONG);
        consumer.changeInvisibleDuration(batch.get(1), SHORT);
        consumer.ack(batch.get(1));
        consumer.changeInvisibleDuration(batch.get(0), SHORT);
        expect(consumer, "returns");
    }

    @Test
    void secondAcknowledgementIsHarmless() throws Exception {
        publish(List.of("twice", "next"));
        SimpleConsumer consumer = simpleConsumer();
        MessageView message = receive(consumer, LONG);
        consumer.ack(message);
        consumer.ack(message);
        expect(consumer, "next");
    }

    @Test
    void staleHandleIsRefused() throws Exception {
        publish(draft("slow"));
        SimpleConsumer consumer = simpleConsumer();
        MessageView stale = receive(consumer, BRIEF);
        MessageView fresh = receive(consumer, LONG);
        assertRefused(40013, () -> consumer.ack(stale));
        assertRefused(40013, () -> consumer.changeInvisibleDuration(stale, LONG));
        consumer.changeInvisibleDuration(fresh, BRIEF);
        expect(consumer, "slow");
    }

    @Test
    @OgiveOnly("trusts any handle that it can parse, and answers the rest with an internal error")
    void forgedHandleIsRefused() throws Exception {
        publish(draft("held"));
        SimpleConsumer consumer = simpleConsumer();
        MessageViewImpl message = (MessageViewImpl) receive(consumer, LONG);
        String genuine = message.getReceiptHandle();
        for (String forged : List.of("garbled", genuine.substring(0, genuine.length() / 2))) {
            message.setReceiptHandle(forged);
            assertRefused(40013, () -> consumer.ack(message));
        }
        message.setReceiptHandle(genuine);
        SimpleConsumer stranger = simpleConsumer(unique("strangers"), topic, FilterExpression.SUB_ALL);
        assertRefused(40013, () -> stranger.ack(message));

        consumer.changeInvisibleDuration(message, BRIEF);
        expect(consumer, "held");
    }

    @Test
    void invisibleTimeOverTwelveHoursIsRefused() throws Exception {
        SimpleConsumer consumer = simpleConsumer();
        assertRefused(40011, () -> consumer.receive(1, Duration.ofHours(13)));
    }

    @Test
    void messageThatKeepsExpiringIsDeadLettered() throws Exception {
        createGroup(config -> config.setRetryMaxTimes(1));
        SendReceipt receipt = publish(draft("poison"));
        SimpleConsumer consumer = simpleConsumer();
        assertEquals(1, receive(consumer, BRIEF).getDeliveryAttempt());
        assertEquals(2, receive(consumer, BRIEF).getDeliveryAttempt());
        // Apache moves it only when a receive comes upon it.
        eventually(() -> {
            assertEquals(List.of(), consumer.receive(1, LONG));
            assertEquals(1, admin.maxOffset(new MessageQueue("%DLQ%" + group, BROKER_NAME, 0)));
        });
        assertEquals(receipt.getMessageId(), deadLetter().getMessageId());
    }

    @Test
    @OgiveOnly("moves the group's offset as it delivers")
    void lagCountsWhatIsInFlight() throws Exception {
        publish(numbered("m", 5));
        SimpleConsumer consumer = simpleConsumer();
        List<MessageView> held = receive(consumer, 3, LONG);
        awaitLag(5);
        consumer.ack(held.get(0));
        awaitLag(4);
        consumer.ack(held.get(2));
        consumer.ack(held.get(1));
        awaitLag(2);
    }

    @Test
    @OgiveOnly("keeps both groups' retries in one topic, whose name joins group and topic with an underscore")
    void similarNamesDoNotShareRetries() throws Exception {
        String longer = "x_" + topic;
        publish(draft("theirs"));
        publish(draft("ours").setTopic(longer));
        SimpleConsumer theirs = simpleConsumer(group + "_x", topic, FilterExpression.SUB_ALL);
        SimpleConsumer ours = simpleConsumer(group, longer, FilterExpression.SUB_ALL);
        receive(theirs, BRIEF);
        receive(ours, BRIEF);
        expect(ours, "ours");
        expect(theirs, "theirs");
    }

    @Test
    @OwnServer
    void leasesAndAcknowledgementsSurviveCrash() throws Exception {
        publish(List.of("held", "acknowledged", "abandoned"));
        SimpleConsumer consumer = simpleConsumer();
        MessageView held = receive(consumer, LONG);
        consumer.ack(receive(consumer, 2, SHORT).get(0));
        crash();

        MessageView again = Await.result(() -> receive(consumer, LONG));
        assertEquals("abandoned", text(again));
        assertEquals(2, again.getDeliveryAttempt());
        Await.result(() -> publish(draft("last")));
        expect(consumer, "last");
        consumer.changeInvisibleDuration(held, BRIEF);
        expect(consumer, "held");
    }
}
