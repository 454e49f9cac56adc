package ogive.compat.joined;

import static java.nio.charset.StandardCharsets.UTF_8;
import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import ogive.compat.cluster.GroupUnderLoad;
import ogive.compat.cluster.History.Arrival;
import ogive.compat.cluster.History.Fate;
import ogive.compat.cluster.History.Ordered;
import ogive.compat.cluster.History.Promise;
import ogive.compat.cluster.Repeater;
import ogive.compat.harness.Await;
import ogive.compat.harness.Node;
import ogive.compat.support.Inbox;
import ogive.compat.support.JoinedCluster;
import ogive.compat.support.Verdicts;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.hook.SendMessageContext;
import org.apache.rocketmq.client.hook.SendMessageHook;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/**
 * The load of a broker group, on nodes that become a joined cluster. Beside it, a producer with default settings sends
 * ordered, plain, delayed and transactional messages, and the push consumer has default settings too.
 */
abstract class JoinedUnderLoad extends GroupUnderLoad {
    private static final Duration SEND_PAUSE = Duration.ofMillis(100);
    /** Long enough for a timer to be moved, or to lose its leader, before it is due. */
    private static final int LONGEST_DELAY_SECONDS = 8;

    private interface Send {
        SendResult of(Message message) throws Exception;
    }

    JoinedCluster cluster;

    /** Of the shards that the cluster has brought. */
    private final Map<String, Integer> ports = new ConcurrentHashMap<>();
    private final List<String> shards = new ArrayList<>();
    private final List<Repeater> senders = new ArrayList<>();
    private final AtomicInteger numbers = new AtomicInteger();
    private TransactionMQProducer unchanged;
    private DefaultMQPushConsumer pushConsumer;

    @Override
    protected int slowdown() {
        return 10;
    }

    @Override
    protected String address(Node node, MessageQueue queue) {
        Integer port = ports.get(queue.getBrokerName());
        return port == null ? node.address() : node.host() + ":" + port;
    }

    @Override
    protected Inbox start(DefaultMQPushConsumer consumer) throws MQClientException {
        pushConsumer = consumer;
        startUnchanged(consumer);
        return new Inbox();
    }

    @Override
    protected void createTopics() {
        eventually(() -> updateTopic(new TopicConfig(mixedTopic(), 1, 1, 6)));
        super.createTopics();
    }

    @Override
    @SuppressWarnings("deprecation") // The way to a producer's hooks.
    protected void startLoad(List<Node> members) throws Exception {
        unchanged = new TransactionMQProducer(unique("mixed"));
        unchanged.setTransactionListener(new Verdicts(JoinedUnderLoad::verdict));
        unchanged.getDefaultMQProducerImpl().registerSendMessageHook(new AttemptCounter());
        startUnchanged(unchanged);
        super.startLoad(members);
        repeat(() -> promise("plain", 0, unchanged::send));
        repeat(this::sendDelayed);
        repeat(this::sendInTransaction);
        senders.forEach(Repeater::awaitSuccess);
    }

    /** Tells the clients of new nodes, as an address server would, since all that they knew may be removed. */
    void updateNameServers() {
        for (ClientConfig client : List.of(admin, unchanged, pushConsumer)) {
            instance(client).getMQClientAPIImpl().updateNameServerAddressList(nameServerAddress());
        }
    }

    /** Puts the topics, and the load, on this many shards. */
    void widen(int width) throws Exception {
        List<String> all = cluster.putTopic(topic, width, QUEUES);
        for (String shard : all) {
            if (!shards.contains(shard)) {
                // Each topic's own choice could be of other shards.
                for (String name : List.of(orderedTopic(), mixedTopic())) {
                    eventually(() -> admin.createAndUpdateTopicConfig(leaderOf(shard), new TopicConfig(name, 1, 1, 6)));
                }
                ports.put(shard, cluster.port(shard));
                loadShard(shard);
            }
        }
    }

    @Override
    protected void loadShard(String shard) throws Exception {
        super.loadShard(shard);
        shards.add(shard);
        int[] number = {0};
        repeat(() -> {
            Ordered ordered = new Ordered("default-" + shard, number[0]);
            Message message = new Message(orderedTopic(), ordered.body().getBytes(UTF_8));
            assertEquals(SendStatus.SEND_OK, unchanged.send(message, JoinedScenario.BY_SHARD, shard).getSendStatus());
            history.orderedSends.add(ordered);
            number[0]++;
        });
    }

    @Override
    protected void stopLoad() {
        senders.forEach(Repeater::awaitSuccess);
        senders.forEach(Repeater::close);
        super.stopLoad();
        long lastDue = history.promises.stream().mapToLong(Promise::dueMillis).max().orElseThrow();
        Await.clockPasses(lastDue);
        eventually(() -> {
            history.arrivals.clear();
            for (String shard : shards) {
                for (MessageExt each : at(leaderOf(shard)).stored(new MessageQueue(mixedTopic(), shard, 0))) {
                    history.arrivals.add(new Arrival(body(each), each.getStoreTimestamp()));
                }
            }
            Set<String> arrived = history.arrivals.stream().map(Arrival::body).collect(Collectors.toSet());
            assertEquals(List.of(), history.promises.stream()
                .filter(each -> each.fate() == Fate.DELIVERED && !arrived.contains(each.body())).limit(10).toList(),
                "never delivered");
        });
    }

    // The producer with default settings

    private String mixedTopic() {
        return topic + "-mixed";
    }

    private void repeat(Await.Check step) {
        senders.add(closeLater(new Repeater(SEND_PAUSE, step)));
    }

    private void promise(String kind, long dueMillis, Send send) throws Exception {
        Message message = new Message(mixedTopic(), (kind + " " + numbers.incrementAndGet()).getBytes(UTF_8));
        Fate fate = Fate.EITHER;
        try {
            assertEquals(SendStatus.SEND_OK, send.of(message).getSendStatus());
            fate = Fate.DELIVERED;
        } finally {
            boolean isRolledBack = verdict(message) == LocalTransactionState.ROLLBACK_MESSAGE;
            history.promises.add(new Promise(body(message), isRolledBack ? Fate.ROLLED_BACK : fate, dueMillis));
        }
    }

    private void sendDelayed() throws Exception {
        long due = System.currentTimeMillis() + 1000L * (1 + numbers.get() % LONGEST_DELAY_SECONDS);
        promise("delayed", due, message -> {
            message.setDeliverTimeMs(due);
            return unchanged.send(message);
        });
    }

    /** Commits and rolls back, both at once and only when the broker asks. */
    private void sendInTransaction() throws Exception {
        for (String kind : List.of("commit", "rollback")) {
            promise(kind, 0, message -> unchanged.sendMessageInTransaction(message, verdict(message)));
            promise(kind, 0, message -> unchanged.sendMessageInTransaction(message, LocalTransactionState.UNKNOW));
        }
    }

    private static LocalTransactionState verdict(Message message) {
        return body(message).startsWith("rollback") ? LocalTransactionState.ROLLBACK_MESSAGE
            : LocalTransactionState.COMMIT_MESSAGE;
    }

    /** Sees the client's own retries too. */
    private final class AttemptCounter implements SendMessageHook {
        @Override
        public String hookName() {
            return "attempts";
        }

        @Override
        public void sendMessageBefore(SendMessageContext context) {
            history.attempt(body(context.getMessage()));
        }

        @Override
        public void sendMessageAfter(SendMessageContext context) {
        }
    }
}
