package ogive.compat.cloud;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.Consumer;
import ogive.compat.harness.Server;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.cloud.stream.function.StreamBridge;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** An ordinary Spring Cloud Stream application, whose functions are bound to topics. */
class BinderTest {
    private static final Queue<Order> ORDERS = new ConcurrentLinkedQueue<>();
    private static final Queue<String> ATTEMPTS = new ConcurrentLinkedQueue<>();

    private static ConfigurableApplicationContext context;

    public record Order(String item, int count) {
    }

    @BeforeAll
    static void startApplication() throws Exception {
        Server server = Server.shared();
        // A consumer that finds no retry topic looks again only after 30 s.
        for (String topic : List.of("orders", "payments", "%RETRY%payments")) {
            server.mqadmin("updateTopic -c DefaultCluster -t %s -r 1 -w 1", topic);
        }
        List<String> settings = new ArrayList<>(List.of("rocketmq.binder.name-server=" + server.nameServerAddress(),
            "rocketmq.bindings.orders-in-0.consumer.subscription=placed",
            // By default the binder retries in memory, and then asks for a dead letter.
            "bindings.payments-in-0.consumer.max-attempts=1",
            "rocketmq.bindings.payments-in-0.consumer.push.max-reconsume-times=1"));
        for (String topic : List.of("orders", "payments")) {
            settings.addAll(List.of("bindings.%s-in-0.destination=%1$s".formatted(topic),
                "bindings.%s-in-0.group=%1$s".formatted(topic), "bindings.%s-out.destination=%1$s".formatted(topic),
                "rocketmq.bindings.%s-in-0.consumer.consume-from-where=CONSUME_FROM_FIRST_OFFSET".formatted(topic),
                "rocketmq.bindings.%s-out.producer.group=%1$s-producers".formatted(topic),
                "rocketmq.bindings.%s-out.producer.send-msg-timeout=20000".formatted(topic)));
        }
        settings.replaceAll(setting -> "--spring.cloud.stream." + setting);
        settings.add("--spring.cloud.function.definition=orders;payments");
        context = SpringApplication.run(Application.class, settings.toArray(String[]::new));
    }

    @AfterAll
    static void stopApplication() {
        context.close();
    }

    @Test
    void objectsReachTheFunctionForTheirTag() {
        send("orders", MessageBuilder.withPayload(new Order("pears", 1)).setHeader("TAGS", "draft").build());
        send("orders", MessageBuilder.withPayload(new Order("apples", 3)).setHeader("TAGS", "placed").build());
        eventually(() -> assertEquals(List.of(new Order("apples", 3)), List.copyOf(ORDERS)));
    }

    @Test
    void failedMessageReturnsWithItsHeaders() {
        send("payments", MessageBuilder.withPayload("paid").setHeader("currency", "EUR").build());
        eventually(() -> assertEquals(List.of("paid EUR", "paid EUR"), List.copyOf(ATTEMPTS)));
    }

    private static void send(String topic, Message<?> message) {
        assertTrue(context.getBean(StreamBridge.class).send(topic + "-out", message));
    }

    @EnableAutoConfiguration
    static class Application {
        @Bean
        Consumer<Order> orders() {
            return ORDERS::add;
        }

        @Bean
        Consumer<Message<String>> payments() {
            return message -> {
                ATTEMPTS.add(message.getPayload() + " " + message.getHeaders().get("currency"));
                if (ATTEMPTS.size() == 1) {
                    throw new IllegalStateException("the first attempt fails");
                }
            };
        }
    }
}
