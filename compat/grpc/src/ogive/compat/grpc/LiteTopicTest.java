package ogive.compat.grpc;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import org.apache.rocketmq.client.apis.consumer.LitePushConsumer;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.junit.jupiter.api.Test;

class LiteTopicTest extends GrpcScenario {
    @Test
    void eachClientReceivesTheLiteTopicsThatItNamed() throws Exception {
        createLite("Shared");
        Listener first = new Listener(message -> true);
        Listener second = new Listener(message -> true);
        LitePushConsumer moving = liteConsumer(first);
        moving.subscribeLite("a");
        liteConsumer(second).subscribeLite("b");
        for (int i = 0; i < 5; i++) {
            for (String lite : List.of("unnamed", "a", "b")) {
                publish(draft(lite + i).setLiteTopic(lite));
            }
        }
        assertEquals(numbered("a", 5), first.awaitBodies(5));
        assertEquals(numbered("b", 5), second.awaitBodies(5));
        assertEquals(Optional.of("a"), first.await(1).get(0).message().getLiteTopic());
        assertEquals(topic, first.await(1).get(0).message().getTopic());

        moving.unsubscribeLite("a");
        moving.subscribeLite("c");
        publish(draft("a5").setLiteTopic("a"));
        publish(draft("c0").setLiteTopic("c"));
        assertEquals(List.of("a0", "a1", "a2", "a3", "a4", "c0"), first.awaitBodies(6));
    }

    @Test
    void newSubscriberDisplacesTheOldInAnExclusiveGroup() throws Exception {
        createLite("Exclusive");
        LitePushConsumer old = liteConsumer(new Listener(message -> true));
        old.subscribeLite("a");
        Listener successor = new Listener(message -> true);
        liteConsumer(successor).subscribeLite("a");
        eventually(() -> assertEquals(Set.of(), old.getLiteTopicSet()));
        publish(draft("a0").setLiteTopic("a"));
        assertEquals(List.of("a0"), successor.awaitBodies(1));
    }

    private void createLite(String model) throws Exception {
        createTopic(1, TopicMessageType.LITE);
        createGroup(config -> {
            config.setConsumeMessageOrderly(true);
            config.setAttributes(Map.of("+lite.bind.topic", topic, "+lite.sub.model", model));
        });
    }

    private LitePushConsumer liteConsumer(Listener listener) throws Exception {
        return dismissLater(SDK.newLitePushConsumerBuilder().setClientConfiguration(connection().build())
            .setConsumerGroup(group).bindTopic(topic).setMessageListener(listener).build());
    }
}
