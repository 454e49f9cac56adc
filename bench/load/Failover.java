import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;

/**
 * Waits until a group serves. If producers are named, it then kills the leader and prints, as lines of JSON, how long
 * each takes until a send succeeds again. A producer called "polling" asks for routes every 100 ms; any other has the
 * client's default settings.
 *
 * <p>Arguments: {@code ADDRESS=PID... [PRODUCER...]}
 */
public final class Failover {
    private static final String TOPIC = "failover";
    private static final int POLL_MILLIS = 100;
    private static final int TIMEOUT_MILLIS = 3000;
    private static final long LIMIT_NANOS = 90_000_000_000L;

    private Failover() {
    }

    public static void main(String[] arguments) {
        try {
            run(arguments);
            System.exit(0);
        } catch (Exception e) {
            e.printStackTrace();
            System.exit(1);
        }
    }

    private static void run(String[] arguments) throws Exception {
        Map<String, ProcessHandle> brokers = new HashMap<>();
        List<String> names = new ArrayList<>();
        for (String argument : arguments) {
            String[] pair = argument.split("=");
            if (pair.length == 2) {
                brokers.put(pair[0], ProcessHandle.of(Long.parseLong(pair[1])).orElseThrow());
            } else {
                names.add(argument);
            }
        }
        String leader = awaitGroup(brokers);
        List<DefaultMQProducer> producers = new ArrayList<>();
        for (String name : names) {
            producers.add(warm(start(name)));
        }
        if (producers.isEmpty()) {
            return;
        }

        long killed = System.nanoTime();
        brokers.get(leader).destroyForcibly();
        List<Callable<String>> resumptions = new ArrayList<>();
        for (DefaultMQProducer producer : producers) {
            resumptions.add(() -> {
                until(() -> send(producer));
                return "{\"name\":\"" + producer.getProducerGroup() + "\",\"killed\":\"" + leader + "\",\"seconds\":"
                    + (System.nanoTime() - killed) / 1e9 + "}";
            });
        }
        for (Future<String> line : Executors.newCachedThreadPool().invokeAll(resumptions)) {
            System.out.println(line.get());
        }
    }

    /** Returns the leader's address, once every broker is in the routes and has the topic. */
    private static String awaitGroup(Map<String, ProcessHandle> brokers) throws Exception {
        DefaultMQProducer scout = start("scout");
        MQClientAPIImpl api = MQClientManager.getInstance().getOrCreateMQClientInstance(scout).getMQClientAPIImpl();
        Callable<Map<Long, String>> routed =
            () -> api.getBrokerClusterInfo(TIMEOUT_MILLIS).getBrokerAddrTable().get("broker-a").getBrokerAddrs();
        until(() -> routed.call().size() == brokers.size() && routed.call().containsKey(0L));
        // Apache's followers copy topics only now and then, and a new leader without this one would be unfairly slow.
        for (String address : brokers.keySet()) {
            until(() -> {
                api.createTopic(address, "TBW102", new TopicConfig(TOPIC), TIMEOUT_MILLIS);
                return true;
            });
        }
        until(() -> api.getTopicRouteInfoFromNameServer(TOPIC, TIMEOUT_MILLIS) != null);
        warm(scout);
        return routed.call().get(0L);
    }

    private static DefaultMQProducer start(String name) throws Exception {
        DefaultMQProducer producer = new DefaultMQProducer(name);
        producer.setNamesrvAddr("127.0.0.1:9876");
        if (name.equals("polling")) {
            producer.setPollNameServerInterval(POLL_MILLIS);
        }
        producer.start();
        return producer;
    }

    private static DefaultMQProducer warm(DefaultMQProducer producer) throws Exception {
        for (int i = 0; i < 100; i++) {
            until(() -> send(producer));
        }
        return producer;
    }

    private static boolean send(DefaultMQProducer producer) throws Exception {
        return producer.send(new Message(TOPIC, new byte[1024])).getSendStatus() == SendStatus.SEND_OK;
    }

    private static void until(Callable<Boolean> attempt) throws Exception {
        long began = System.nanoTime();
        Exception last = null;
        while (System.nanoTime() - began < LIMIT_NANOS) {
            try {
                if (attempt.call()) {
                    return;
                }
            } catch (Exception e) {
                last = e;
            }
            Thread.sleep(20);
        }
        throw new IllegalStateException("the group does not serve", last);
    }
}
