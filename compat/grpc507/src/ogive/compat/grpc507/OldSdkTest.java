package ogive.compat.grpc507;

import static java.nio.charset.StandardCharsets.UTF_8;
import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.Closeable;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.FutureTask;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.common.TopicConfig;
import org.junit.jupiter.api.Test;

/** The SDK 5.0.7 throws on a route that lists the message types of later versions. */
class OldSdkTest extends Scenario {
    private static final ClientServiceProvider SDK = ClientServiceProvider.loadService();

    private final List<String> delivered = new CopyOnWriteArrayList<>();

    @Test
    void untypedTopicCarriesMessages() throws Exception {
        createTopic(1);
        sender().send(draft("hello").setTag("t").setKeys("k").build());
        listen();
        expectDelivered("hello");
    }

    @Test
    @OgiveOnly("creates no topic for a gRPC client, and takes only normal messages on an untyped one")
    void autoCreatedTopicCarriesEveryTypeThatTheSdkHas() throws Exception {
        Producer sender = sender();
        sender.send(draft("normal").build());
        sender.send(draft("fifo").setMessageGroup("g").build());
        sender.send(draft("delay").setDeliveryTimestamp(System.currentTimeMillis() + 100).build());
        sender.send(draft("transaction").build(), sender.beginTransaction());
        listen();
        expectDelivered("delay", "fifo", "normal", "transaction");
    }

    @Test
    @OgiveOnly("lists the type, on which the SDK throws")
    void topicOfLaterTypeCanBeConsumed() throws Exception {
        TopicConfig config = new TopicConfig(topic, 1, 1, 6);
        config.setAttributes(Map.of("+message.type", "PRIORITY"));
        updateTopic(config);
        org.apache.rocketmq.common.message.Message urgent = message("urgent");
        urgent.setPriority(1);
        producer.send(urgent);
        listen();
        expectDelivered("urgent");
    }

    private ClientConfiguration connection() throws Exception {
        return ClientConfiguration.newBuilder().setEndpoints(server.grpcAddress())
            .setRequestTimeout(Duration.ofMillis(TIMEOUT_MILLIS)).build();
    }

    private MessageBuilder draft(String body) {
        return SDK.newMessageBuilder().setTopic(topic).setBody(body.getBytes(UTF_8));
    }

    private Producer sender() throws Exception {
        return dismissLater(SDK.newProducerBuilder().setClientConfiguration(connection()).setTopics(topic)
            .setTransactionChecker(message -> TransactionResolution.COMMIT).build());
    }

    private void listen() throws Exception {
        dismissLater(SDK.newPushConsumerBuilder().setClientConfiguration(connection()).setConsumerGroup(group)
            .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL)).setMessageListener(message -> {
                delivered.add(UTF_8.decode(message.getBody()).toString());
                return ConsumeResult.SUCCESS;
            }).build());
    }

    private void expectDelivered(String... sorted) {
        eventually(() -> assertEquals(List.of(sorted), delivered.stream().sorted().toList()));
    }

    /** Closes the client after the test, without waiting: a consumer first sits out its long poll. */
    private <T extends Closeable> T dismissLater(T client) {
        closeLater(() -> new Thread(new FutureTask<>(() -> {
            client.close();
            return client;
        })).start());
        return client;
    }
}
