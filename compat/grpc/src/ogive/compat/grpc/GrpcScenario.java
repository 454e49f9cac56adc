package ogive.compat.grpc;

import static java.nio.charset.StandardCharsets.UTF_8;
import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.Closeable;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Predicate;
import ogive.compat.harness.Await;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientConfigurationBuilder;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.apache.rocketmq.remoting.protocol.admin.ConsumeStats;
import org.apache.rocketmq.remoting.protocol.subscription.CustomizedRetryPolicy;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;

/**
 * The base of tests that use the gRPC SDK. {@code draft} and {@code publish} go over gRPC; {@code message} and
 * {@code send} go over Remoting.
 */
abstract class GrpcScenario extends Scenario {
    static final ClientServiceProvider SDK = ClientServiceProvider.loadService();
    /** An invisible time that outlasts the test. */
    static final Duration LONG = Duration.ofMinutes(10);
    /** One that the test waits out, but that leaves a busy machine time to acknowledge. */
    static final Duration SHORT = Duration.ofSeconds(12);
    /** One within which the test does nothing. */
    static final Duration BRIEF = Duration.ofSeconds(1);

    private Producer publisher;

    // Topics and groups

    void createTopic(int queues, TopicMessageType type) throws Exception {
        TopicConfig config = new TopicConfig(topic, queues, queues, 6);
        config.setAttributes(Map.of("+message.type", type.name()));
        updateTopic(config);
        eventually(() -> assertEquals(queues, producer.fetchPublishMessageQueues(topic).size()));
    }

    void createGroup(Consumer<SubscriptionGroupConfig> settings) throws Exception {
        SubscriptionGroupConfig config = new SubscriptionGroupConfig();
        config.setGroupName(group);
        settings.accept(config);
        admin.createAndUpdateSubscriptionGroupConfig(server.brokerAddress(), config);
    }

    static void retry(SubscriptionGroupConfig config, int times, Duration backOff) {
        long[] delays = new long[18];
        Arrays.fill(delays, backOff.toMillis());
        config.setRetryMaxTimes(times);
        config.getGroupRetryPolicy().setCustomizedRetryPolicy(new CustomizedRetryPolicy(delays));
    }

    /** Waits until the group has this many of the topic's messages left to acknowledge. */
    void awaitLag(long lag) {
        eventually(() -> {
            ConsumeStats stats = admin.examineConsumeStats(group, topic);
            assertFalse(stats.getOffsetTable().isEmpty(), "the group has no offsets");
            assertEquals(lag, stats.computeTotalDiff());
        });
    }

    // Clients

    String endpoint() throws IOException {
        return server.grpcAddress();
    }

    /** The SDK's defaults, which include TLS, but with patience for a busy machine. */
    ClientConfigurationBuilder connection() throws IOException {
        return ClientConfiguration.newBuilder().setEndpoints(endpoint())
            .setRequestTimeout(Duration.ofMillis(TIMEOUT_MILLIS));
    }

    /** Closes the client after the test, without waiting: a consumer first sits out its long poll. */
    <T extends Closeable> T dismissLater(T client) {
        closeLater(() -> dismiss(client));
        return client;
    }

    private static void dismiss(Closeable client) {
        new Thread(() -> {
            try {
                client.close();
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }).start();
    }

    Producer publisher() throws Exception {
        if (publisher == null) {
            publisher = dismissLater(
                SDK.newProducerBuilder().setClientConfiguration(connection().build()).setTopics(topic).build());
        }
        return publisher;
    }

    SimpleConsumer simpleConsumer() throws Exception {
        return simpleConsumer(FilterExpression.SUB_ALL);
    }

    SimpleConsumer simpleConsumer(FilterExpression filter) throws Exception {
        return simpleConsumer(group, topic, filter);
    }

    SimpleConsumer simpleConsumer(String name, String source, FilterExpression filter) throws Exception {
        return simpleConsumer(name, source, filter, Duration.ofSeconds(2));
    }

    SimpleConsumer simpleConsumer(String name, String source, FilterExpression filter, Duration hold) throws Exception {
        return dismissLater(SDK.newSimpleConsumerBuilder().setClientConfiguration(connection().build())
            .setConsumerGroup(name).setSubscriptionExpressions(Map.of(source, filter)).setAwaitDuration(hold).build());
    }

    /** Starts a push consumer, which fails the messages for which {@code succeeds} is false. */
    Listener listen(Predicate<MessageView> succeeds) throws Exception {
        return listen(connection(), succeeds);
    }

    Listener listen(ClientConfigurationBuilder connection, Predicate<MessageView> succeeds) throws ClientException {
        Listener listener = new Listener(succeeds);
        dismissLater(SDK.newPushConsumerBuilder().setClientConfiguration(connection.build()).setConsumerGroup(group)
            .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL)).setMessageListener(listener).build());
        return listener;
    }

    // Messages

    MessageBuilder draft(String body) {
        return SDK.newMessageBuilder().setTopic(topic).setBody(body.getBytes(UTF_8));
    }

    SendReceipt publish(MessageBuilder draft) throws Exception {
        return publisher().send(draft.build());
    }

    List<String> publish(List<String> bodies) throws Exception {
        for (String body : bodies) {
            publish(draft(body));
        }
        return bodies;
    }

    /** Receives until {@code count} messages have come, and never asks for more. An error fails the test. */
    static List<MessageView> receive(SimpleConsumer consumer, int count, Duration invisible) throws ClientException {
        List<MessageView> messages = new ArrayList<>();
        long deadline = System.nanoTime() + Duration.ofSeconds(90).toNanos();
        while (messages.size() < count) {
            assertTrue(System.nanoTime() < deadline, () -> "of " + count + " came only " + texts(messages));
            messages.addAll(consumer.receive(Math.min(32, count - messages.size()), invisible));
        }
        return messages;
    }

    static MessageView receive(SimpleConsumer consumer, Duration invisible) throws ClientException {
        return receive(consumer, 1, invisible).get(0);
    }

    /** Asserts that these bodies come next, in this order and with no other, and acknowledges them. */
    static void expect(SimpleConsumer consumer, String... bodies) throws ClientException {
        List<MessageView> messages = new ArrayList<>();
        long deadline = System.nanoTime() + Duration.ofSeconds(90).toNanos();
        while (messages.size() < bodies.length && System.nanoTime() < deadline) {
            messages.addAll(consumer.receive(32, LONG));
        }
        assertEquals(List.of(bodies), texts(messages));
        for (MessageView message : messages) {
            consumer.ack(message);
        }
    }

    /** Waits for the group's first dead letter, and reads it over gRPC. */
    MessageView deadLetter() throws Exception {
        String letters = "%DLQ%" + group;
        awaitStored(letters);
        eventually(() -> producer.fetchPublishMessageQueues(letters));
        return receive(simpleConsumer(unique("undertaker"), letters, FilterExpression.SUB_ALL), LONG);
    }

    static byte[] bytes(MessageView message) {
        ByteBuffer body = message.getBody();
        byte[] bytes = new byte[body.remaining()];
        body.get(bytes);
        return bytes;
    }

    static String text(MessageView message) {
        return new String(bytes(message), UTF_8);
    }

    static List<String> texts(List<MessageView> messages) {
        return messages.stream().map(GrpcScenario::text).toList();
    }

    static List<String> sorted(List<String> bodies) {
        return bodies.stream().sorted().toList();
    }

    /** Asserts that the server refuses the call with this status code. */
    static void assertRefused(int code, Await.Check call) {
        assertContains(assertThrows(ClientException.class, call::run).getMessage(), "response-code=" + code);
    }
}
