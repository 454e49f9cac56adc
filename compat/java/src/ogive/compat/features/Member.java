package ogive.compat.features;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import ogive.compat.harness.Child;
import ogive.compat.harness.Server;
import ogive.compat.support.Inbox;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageQueue;

/** A push consumer in a process of its own. It prints the queues that it takes, and each body that it gets. */
final class Member {
    private Member() {
    }

    /** Starts one whose own timers never make it rebalance, so that only the broker's notices do. */
    static Child start(Server server, String topic, String group) throws IOException {
        Path folder = Child.newFolder("member");
        return new Child(folder, Child.javaClient(folder, System.getProperty("java.class.path"),
            "-Drocketmq.client.rebalance.waitInterval=3600000", Member.class.getName(),
            server.nameServerAddress(), topic, group), "started");
    }

    /** Waits until a member's latest share is this many queues. */
    static void awaitQueues(Child member, int count) {
        eventually(() -> assertEquals(Optional.of("queues " + count),
            member.stdout().lines().filter(line -> line.startsWith("queues ")).reduce((earlier, later) -> later)));
    }

    public static void main(String[] arguments) throws MQClientException {
        String topic = arguments[1];
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(arguments[2]);
        consumer.setNamesrvAddr(arguments[0]);
        // A JVM that starts on a busy machine can spend the default 3 s on loading classes.
        consumer.setMqClientApiTimeout(60_000);
        // It prints its share before it asks where to start, so from the last offset it could skip what is sent then.
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        consumer.setAllocateMessageQueueStrategy(new AllocateMessageQueueAveragely() {
            @Override
            public List<MessageQueue> allocate(String group, String id, List<MessageQueue> all, List<String> ids) {
                List<MessageQueue> share = super.allocate(group, id, all, ids);
                if (all.get(0).getTopic().equals(topic)) {
                    System.out.println("queues " + share.size());
                }
                return share;
            }
        });
        consumer.registerMessageListener(new Inbox(delivery -> {
            System.out.println(delivery.body());
            return true;
        }));
        consumer.start();
        System.out.println("started");
    }
}
