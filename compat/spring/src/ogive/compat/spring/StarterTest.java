package ogive.compat.spring;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import ogive.compat.harness.Server;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Import;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** An ordinary Spring Boot application, with the starter's template and annotated listeners. */
class StarterTest {
    /** For questions to the name server. A cold JVM on a busy machine can spend the default 3 s on loading classes. */
    private static final int TIMEOUT_MILLIS = 60_000;

    private static ConfigurableApplicationContext context;
    private static RocketMQTemplate template;

    @BeforeAll
    static void startApplication() throws Exception {
        Server server = Server.shared();
        server.mqadmin("updateTopic -c DefaultCluster -t steps");
        // One queue, so that a message that must not come lies ahead of the one that a test waits for.
        for (String topic : List.of("orders", "payments")) {
            server.mqadmin("updateTopic -c DefaultCluster -t %s -r 1 -w 1", topic);
        }
        context = SpringApplication.run(Application.class, "--rocketmq.name-server=" + server.nameServerAddress(),
            "--rocketmq.producer.group=application", "--rocketmq.producer.send-message-timeout=20000");
        template = context.getBean(RocketMQTemplate.class);
        MQClientManager.getInstance().getOrCreateMQClientInstance(template.getProducer()).getClientConfig()
            .setMqClientApiTimeout(TIMEOUT_MILLIS);
    }

    @AfterAll
    static void stopApplication() {
        context.close();
    }

    @Test
    void objectsReachTheListenerForTheirTag() {
        template.convertAndSend("orders:draft", Map.of("pears", 1));
        template.convertAndSend("orders:placed", Map.of("apples", 3));
        context.getBean(Orders.class).expect(List.of(Map.of("apples", 3)));
    }

    @Test
    void orderlyListenerGetsOneKeyInOrder() {
        List<String> steps = List.of("placed", "paid", "packed", "shipped");
        steps.forEach(step -> template.syncSendOrderly("steps", step, "order-1"));
        context.getBean(Steps.class).expect(steps);
    }

    @Test
    void onlyCommittedTransactionIsDelivered() {
        for (RocketMQLocalTransactionState verdict : List.of(RocketMQLocalTransactionState.ROLLBACK,
            RocketMQLocalTransactionState.COMMIT)) {
            template.sendMessageInTransaction("payments", MessageBuilder.withPayload(verdict.name()).build(), verdict);
        }
        context.getBean(Payments.class).expect(List.of("COMMIT"));
    }

    @EnableAutoConfiguration
    @Import({Orders.class, Steps.class, Payments.class, Verdicts.class})
    static class Application {
    }

    abstract static class Recorder<T> implements RocketMQPushConsumerLifecycleListener {
        private final Queue<T> received = new ConcurrentLinkedQueue<>();

        /** A consumer that asks for the last offset can skip a message that is sent while it starts. */
        @Override
        public void prepareStart(DefaultMQPushConsumer consumer) {
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
            consumer.setMqClientApiTimeout(TIMEOUT_MILLIS);
        }

        void add(T payload) {
            received.add(payload);
        }

        void expect(List<T> expected) {
            eventually(() -> assertEquals(expected, List.copyOf(received)));
        }
    }

    @RocketMQMessageListener(topic = "orders", consumerGroup = "orders", selectorExpression = "placed")
    static class Orders extends Recorder<Map<String, Integer>> implements RocketMQListener<Map<String, Integer>> {
        @Override
        public void onMessage(Map<String, Integer> payload) {
            add(payload);
        }
    }

    @RocketMQMessageListener(topic = "steps", consumerGroup = "steps", consumeMode = ConsumeMode.ORDERLY)
    static class Steps extends Recorder<String> implements RocketMQListener<String> {
        @Override
        public void onMessage(String payload) {
            add(payload);
        }
    }

    @RocketMQMessageListener(topic = "payments", consumerGroup = "payments")
    static class Payments extends Recorder<String> implements RocketMQListener<String> {
        @Override
        public void onMessage(String payload) {
            add(payload);
        }
    }

    @RocketMQTransactionListener
    @SuppressWarnings("rawtypes") // The starter's own signatures.
    static class Verdicts implements RocketMQLocalTransactionListener {
        @Override
        public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object verdict) {
            return (RocketMQLocalTransactionState) verdict;
        }

        @Override
        public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
            return RocketMQLocalTransactionState.UNKNOWN;
        }
    }
}
