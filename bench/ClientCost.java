import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.util.Arrays;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/**
 * Measures the Java client's own CPU time for sending and for consuming, with its default settings, as the Rust
 * client's {@code cost} example does. Arguments: NAME_SERVER MESSAGES ROUNDS.
 */
public final class ClientCost {
    private static final int BODY_BYTES = 1024;
    private static final int QUEUES = 16;
    private static final int IN_FLIGHT = 256;
    private static final int TIMEOUT_MILLIS = 10_000;

    public static void main(String[] arguments) throws Exception {
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> fail(error));
        int count = Integer.parseInt(arguments[1]);
        DefaultMQProducer producer = new DefaultMQProducer("cost-java");
        producer.setNamesrvAddr(arguments[0]);
        producer.start();
        MQClientAPIImpl api = producer.getDefaultMQProducerImpl().getMqClientFactory().getMQClientAPIImpl();
        String broker = api.getTopicRouteInfoFromNameServer("TBW102", TIMEOUT_MILLIS).getBrokerDatas().get(0)
            .selectBrokerAddr();
        for (int round = 0; round < Integer.parseInt(arguments[2]); round++) {
            String topic = "cost-java-" + ProcessHandle.current().pid() + "-" + round;
            api.createTopic(broker, "TBW102", new TopicConfig(topic, QUEUES, QUEUES), TIMEOUT_MILLIS);
            measure("send", count, () -> send(producer, topic, count));
            measure("consume", count, () -> consume(arguments[0], topic, count));
            api.deleteTopicInBroker(broker, topic, TIMEOUT_MILLIS);
        }
        producer.shutdown();
    }

    private static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    private static void measure(String name, int count, Callable<Boolean> work) throws Exception {
        OperatingSystemMXBean system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
        long began = System.nanoTime();
        long cpuBefore = system.getProcessCpuTime();
        if (!work.call()) {
            throw new IllegalStateException(name + " did not finish");
        }
        System.out.printf("{\"name\":\"%s\",\"per_second\":%.0f,\"per_cpu_second\":%.0f}%n", name,
            count * 1e9 / (System.nanoTime() - began), count * 1e9 / (system.getProcessCpuTime() - cpuBefore));
    }

    private static boolean send(DefaultMQProducer producer, String topic, int count) throws Exception {
        byte[] body = new byte[BODY_BYTES];
        Arrays.fill(body, (byte) 'x');
        Semaphore room = new Semaphore(IN_FLIGHT);
        SendCallback callback = new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                room.release();
            }

            @Override
            public void onException(Throwable error) {
                fail(error);
            }
        };
        for (int sent = 0; sent < count; sent++) {
            room.acquire();
            producer.send(new Message(topic, "paid", body), callback);
        }
        return room.tryAcquire(IN_FLIGHT, 1, TimeUnit.MINUTES);
    }

    private static boolean consume(String nameServer, String topic, int count) throws Exception {
        CountDownLatch left = new CountDownLatch(count);
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(topic);
        consumer.setNamesrvAddr(nameServer);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            if (messages.get(0).getBody().length == BODY_BYTES) {
                left.countDown();
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        boolean finished = left.await(5, TimeUnit.MINUTES);
        consumer.shutdown();
        return finished;
    }
}
