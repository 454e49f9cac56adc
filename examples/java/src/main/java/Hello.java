import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;

/**
 * Sends a message and receives it, with Apache RocketMQ's gRPC SDK. Start {@code ogive}, then:
 *
 * <pre>mvn -q compile exec:java [-Dexec.args=HOST:PORT]</pre>
 */
public class Hello {
    public static void main(String[] arguments) throws Exception {
        ClientServiceProvider sdk = ClientServiceProvider.loadService();
        // The first request also loads the SDK and sets up TLS, which on a busy machine outlasts the default of 3 s.
        ClientConfiguration server = ClientConfiguration.newBuilder().setRequestTimeout(Duration.ofSeconds(20))
            .setEndpoints(arguments.length > 0 ? arguments[0] : "127.0.0.1:8081").build();

        try (Producer producer = sdk.newProducerBuilder().setClientConfiguration(server).build()) {
            producer.send(sdk.newMessageBuilder().setTopic("greetings").setBody("Hello, Java".getBytes(UTF_8)).build());
        }

        try (SimpleConsumer consumer = sdk.newSimpleConsumerBuilder().setClientConfiguration(server)
                .setConsumerGroup("greeters").setSubscriptionExpressions(Map.of("greetings", FilterExpression.SUB_ALL))
                .setAwaitDuration(Duration.ofSeconds(2)).build()) {
            // Each call asks one shard. A message that is not acknowledged within 30 seconds is delivered again.
            List<MessageView> messages = List.of();
            while (messages.isEmpty()) {
                messages = consumer.receive(16, Duration.ofSeconds(30));
            }
            for (MessageView message : messages) {
                System.out.println("received: " + UTF_8.decode(message.getBody()));
                consumer.ack(message);
            }
        }
    }
}
