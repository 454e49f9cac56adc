package ogive.compat.features;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Set;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.Inbox;
import ogive.compat.support.Inbox.Delivery;
import ogive.compat.support.OwnServer;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class RetryTest extends Scenario {
    @Test
    void failedMessageReturns() throws Exception {
        createTopic(1);
        SendResult sent = send(message("flaky", "TAGS", "tag"));
        List<Delivery> attempts = start(member(), new Inbox(delivery -> delivery.reconsumeTimes() == 3)).await(4);

        assertEquals(List.of(0, 1, 2, 3), attempts.stream().map(Delivery::reconsumeTimes).toList());
        for (Delivery attempt : attempts) {
            assertEquals(topic, attempt.message().getTopic());
            assertEquals(sent.getMsgId(), attempt.message().getMsgId());
            assertEquals("tag", attempt.message().getTags());
        }
        assertBackOff(attempts, 1000, 2000, 3000);
    }

    @Test
    void sixteenRetriesThenDeadLetter() throws Exception {
        createTopic(1);
        SendResult sent = send("poison");
        Inbox inbox = start(member(), new Inbox(delivery -> false));
        inbox.await(17);

        MessageExt dead = awaitStored("%DLQ%" + group).get(0);
        assertEquals(sent.getMsgId(), dead.getMsgId());
        assertEquals(topic, dead.getProperty("RETRY_TOPIC"));
        assertEquals(17, inbox.bodies().size());
    }

    @Test
    void consumerSetsItsOwnLimit() throws Exception {
        createTopic(1);
        sendAll(List.of("poison", "fine"));
        DefaultMQPushConsumer consumer = member();
        consumer.setMaxReconsumeTimes(1);
        Inbox inbox = start(consumer, new Inbox(delivery -> delivery.body().equals("fine")));

        assertEquals(List.of("poison"), bodies(awaitStored("%DLQ%" + group)));
        inbox.expect("poison", "fine", "poison");
    }

    @Test
    void negativeLevelSkipsTheRetries() throws Exception {
        createTopic(1);
        send("hopeless");
        DefaultMQPushConsumer consumer = member();
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            context.setDelayLevelWhenNextConsume(-1);
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        start(consumer);
        assertEquals(1, awaitStored("%DLQ%" + group).get(0).getReconsumeTimes());
    }

    @ParameterizedTest
    @OgiveOnly("applies a group's policy only to POP")
    @ValueSource(strings = {
        "{\"type\":\"CUSTOMIZED\",\"customizedRetryPolicy\":{\"next\":[3000,6000]}}",
        "{\"type\":\"EXPONENTIAL\",\"exponentialRetryPolicy\":{\"initial\":3000,\"max\":60000,\"multiplier\":2}}"})
    void groupSetsItsOwnBackOff(String policy) throws Exception {
        createTopic(1);
        server.mqadmin("updateSubGroup -c DefaultCluster -g %s -p %s", group, policy);
        send("flaky");
        assertBackOff(start(member(), new Inbox(delivery -> delivery.reconsumeTimes() == 2)).await(3), 3000, 6000);
    }

    @Test
    @OwnServer("messageDelayLevel=1s 1s 8s 1s")
    void pendingRetriesSurviveCrash() throws Exception {
        createTopic(1);
        List<String> sent = sendAll(numbered("m", 10));
        DefaultMQPushConsumer consumer = member();
        consumer.setMaxReconsumeTimes(1);
        start(consumer, new Inbox(delivery -> false));
        awaitCommitted(0, sent.size());
        crash();

        eventually(() -> assertEquals(Set.copyOf(sent), Set.copyOf(bodies(awaitStored("%DLQ%" + group)))));
    }

    private static void assertBackOff(List<Delivery> attempts, long... millis) {
        for (int i = 0; i < millis.length; i++) {
            assertNotBefore(attempts.get(i).at() + millis[i], attempts.get(i + 1));
        }
    }
}
