import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;

/**
 * Sends 1 KiB messages with the official Remoting client.
 *
 * <pre>
 * threads RUNS   64 threads share one producer, and each waits for its answer
 * fill FROM TO   checks that a topic holds FROM messages, and sends batches until it holds TO
 * </pre>
 */
final class RemotingLoad {
    static final String GROUP = "bench";
    private static final String BROKER = "127.0.0.1:10911";
    private static final int QUEUES = 16;
    private static final int TIMEOUT_MILLIS = 30_000;
    private static final int WARM_UP_SECONDS = 20;
    private static final int RUN_SECONDS = 4;

    private final DefaultMQProducer producer = new DefaultMQProducer(GROUP);
    private final byte[] body = body();
    private final MQClientInstance client;
    private final String topic;

    /** Creates the topic and the group. */
    RemotingLoad(String topic) throws Exception {
        this.topic = topic;
        producer.setNamesrvAddr("127.0.0.1:9876");
        producer.setSendMsgTimeout(TIMEOUT_MILLIS);
        producer.start();
        client = MQClientManager.getInstance().getOrCreateMQClientInstance(producer);
        MQClientAPIImpl api = client.getMQClientAPIImpl();
        api.createTopic(BROKER, "TBW102", new TopicConfig(topic, QUEUES, QUEUES, 6), TIMEOUT_MILLIS);
        SubscriptionGroupConfig group = new SubscriptionGroupConfig();
        group.setGroupName(GROUP);
        api.createSubscriptionGroup(BROKER, group, TIMEOUT_MILLIS);
        for (int tries = 0; tries < 300 && !client.updateTopicRouteInfoFromNameServer(topic); tries++) {
            Thread.sleep(100);
        }
    }

    public static void main(String[] arguments) {
        int status = 1;
        try {
            RemotingLoad load = new RemotingLoad(arguments[0]);
            if (arguments[0].equals("fill")) {
                load.fill(Long.parseLong(arguments[1]), Long.parseLong(arguments[2]));
            } else {
                load.send(64, 1, WARM_UP_SECONDS, Long.MAX_VALUE);
                for (int run = 0; run < Integer.parseInt(arguments[1]); run++) {
                    new ProcessBuilder("sync", "-f", ".").start().waitFor();
                    System.out.println(load.send(64, 1, RUN_SECONDS, Long.MAX_VALUE));
                }
            }
            status = 0;
        } catch (Exception e) {
            e.printStackTrace();
        }
        System.exit(status);
    }

    static byte[] body() {
        byte[] body = new byte[1024];
        new Random(1).nextBytes(body);
        return body;
    }

    void shutdown() {
        producer.shutdown();
    }

    private void fill(long from, long to) throws Exception {
        if (stored() < from) {
            throw new IllegalStateException("the topic holds " + stored() + " messages, of " + from);
        }
        send(4, 500, Integer.MAX_VALUE, to - from);
    }

    private long stored() throws MQClientException {
        long sum = 0;
        for (MessageQueue queue : producer.fetchPublishMessageQueues(topic)) {
            sum += client.getMQAdminImpl().maxOffset(queue);
        }
        return sum;
    }

    /** Counts until every message can be read, as {@code ogive bench} does. */
    private String send(int threads, int batch, int seconds, long count) throws Exception {
        long before = stored();
        AtomicLong begun = new AtomicLong();
        AtomicLong acknowledged = new AtomicLong();
        Meter meter = new Meter();
        Callable<Void> sender = () -> {
            while (meter.seconds() < seconds && begun.addAndGet(batch) <= count) {
                try {
                    sendOnce(batch);
                    acknowledged.addAndGet(batch);
                } catch (MQClientException | MQBrokerException e) {
                    meter.refused(e);
                    begun.addAndGet(-batch);
                }
            }
            return null;
        };
        ExecutorService pool = Executors.newFixedThreadPool(threads);
        for (Future<Void> each : pool.invokeAll(Collections.nCopies(threads, sender))) {
            each.get();
        }
        pool.shutdown();
        for (int tries = 0; tries < 6000 && stored() < before + acknowledged.get(); tries++) {
            Thread.sleep(20);
        }
        meter.note("missing", Math.max(0, before + acknowledged.get() - stored()));
        return meter.stop("send", acknowledged.get());
    }

    private void sendOnce(int batch) throws Exception {
        if (batch == 1) {
            producer.send(new Message(topic, "TagA", body));
            return;
        }
        List<Message> messages = new ArrayList<>();
        for (int i = 0; i < batch; i++) {
            messages.add(new Message(topic, "TagA", body));
        }
        producer.send(messages);
    }
}
