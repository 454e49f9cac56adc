package ogive.compat.grpc;

import static ogive.compat.harness.Await.clockPasses;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import ogive.compat.harness.OgiveOnly;
import org.apache.rocketmq.client.apis.ClientConfigurationBuilder;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.junit.jupiter.api.Test;

/** Clients behind nginx, whose calls each come by a connection of their own. */
class NginxTest extends GrpcScenario {
    private static final long SLOW_LISTENER_MILLIS = 4000;

    private Nginx nginx;

    @Override
    ClientConfigurationBuilder connection() throws IOException {
        if (nginx == null) {
            nginx = closeLater(new Nginx(server.grpcAddress()));
        }
        return through(nginx.address());
    }

    private ClientConfigurationBuilder through(String address) throws IOException {
        return super.connection().setEndpoints(address).enableSsl(false);
    }

    @Test
    void slowListenerGetsEachMessageOnceAndInOrder() throws Exception {
        createTopic(1, TopicMessageType.FIFO);
        createGroup(config -> config.setConsumeMessageOrderly(true));
        publish(draft("slow").setMessageGroup("g"));
        Listener listener = listen(message -> {
            if (text(message).equals("slow")) {
                clockPasses(System.currentTimeMillis() + SLOW_LISTENER_MILLIS);
            }
            return true;
        });
        listener.await(1);
        publish(draft("next").setMessageGroup("g"));
        assertEquals(List.of("slow", "next"), listener.awaitBodies(2));
    }

    @Test
    void checkerIsAskedOnItsStream() throws Exception {
        createTopic(1, TopicMessageType.TRANSACTION);
        Producer sender = dismissLater(SDK.newProducerBuilder().setClientConfiguration(connection().build())
            .setTopics(topic).setTransactionChecker(message -> TransactionResolution.COMMIT).build());
        sender.send(draft("left open").build(), sender.beginTransaction());
        assertEquals("left open", text(receive(simpleConsumer(), LONG)));
    }

    @Test
    void liteSubscriptionHoldsForLaterReceives() throws Exception {
        createTopic(1, TopicMessageType.LITE);
        createGroup(config -> {
            config.setConsumeMessageOrderly(true);
            config.setAttributes(Map.of("+lite.bind.topic", topic));
        });
        Listener listener = new Listener(message -> true);
        dismissLater(SDK.newLitePushConsumerBuilder().setClientConfiguration(connection().build())
            .setConsumerGroup(group).bindTopic(topic).setMessageListener(listener).build()).subscribeLite("named");
        publish(draft("unnamed").setLiteTopic("unnamed"));
        publish(draft("named").setLiteTopic("named"));
        assertEquals(List.of("named"), listener.awaitBodies(1));
    }

    @Test
    @OgiveOnly("renews the lease until the consumer's heartbeats have been missing for two minutes")
    void messageOfConsumerThatVanishesGoesToAnother() throws Exception {
        createTopic(1);
        publish(draft("held"));
        CompletableFuture<Boolean> never = new CompletableFuture<>();
        closeLater(() -> never.complete(false));
        try (Relay relay = new Relay(nginx.address())) {
            listen(through(relay.address()), message -> never.join()).await(1);
        }
        expect(simpleConsumer(), "held");
    }
}
