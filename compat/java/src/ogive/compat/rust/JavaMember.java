package ogive.compat.rust;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import org.apache.rocketmq.client.consumer.AllocateMessageQueueStrategy;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragelyByCircle;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueConsistentHash;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;

/** The twin of the Rust client's {@code member} example: it takes the same arguments, and prints each body. */
final class JavaMember {
    private JavaMember() {
    }

    static AllocateMessageQueueStrategy strategy(String name) {
        return switch (name) {
            case "circle" -> new AllocateMessageQueueAveragelyByCircle();
            case "hash" -> new AllocateMessageQueueConsistentHash();
            default -> new AllocateMessageQueueAveragely();
        };
    }

    private static <T> T print(List<MessageExt> messages, T status) {
        messages.forEach(message -> System.out.println("body " + new String(message.getBody(), UTF_8)));
        return status;
    }

    public static void main(String[] arguments) throws MQClientException {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(arguments[2]);
        consumer.setNamesrvAddr(arguments[0]);
        // A JVM that starts on a busy machine can spend the default 3 s on loading classes.
        consumer.setMqClientApiTimeout(60_000);
        consumer.subscribe(arguments[1], "*");
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setAllocateMessageQueueStrategy(strategy(arguments[3]));
        if (List.of(arguments).contains("orderly")) {
            MessageListenerOrderly listener = (messages, context) -> print(messages, ConsumeOrderlyStatus.SUCCESS);
            consumer.registerMessageListener(listener);
        } else {
            MessageListenerConcurrently listener =
                (messages, context) -> print(messages, ConsumeConcurrentlyStatus.CONSUME_SUCCESS);
            consumer.registerMessageListener(listener);
        }
        consumer.start();
        Runtime.getRuntime().addShutdownHook(new Thread(consumer::shutdown));
        System.out.println("started");
    }
}
