import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONObject;
import java.io.DataInputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.exception.RemotingCommandException;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.apache.rocketmq.remoting.protocol.body.ClusterInfo;

/**
 * Waits until the joined cluster at HOST has settled with so many shards, and then does one of these:
 *
 * <pre>
 * HOST SHARDS settle       nothing
 * HOST SHARDS list PORT    lists each shard alone, as a name server on PORT, PORT + 1 and so on, until it is killed
 * HOST SHARDS topics N     creates N topics, and then times 100 more, one by one
 * HOST SHARDS kill PID     kills a node, and times ordered sends and a push consumer that have default settings
 * </pre>
 */
final class JoinedLoad {
    private static final int CLUSTER_STATUS = 9060;
    private static final int CREATORS = 32;
    private static final int TIMED_TOPICS = 100;
    private static final int PAUSE_MILLIS = 20;
    private static final long LIMIT_NANOS = 120_000_000_000L;

    private final ExecutorService pool = Executors.newCachedThreadPool();
    private final String host;

    private JoinedLoad(String host) {
        this.host = host;
    }

    public static void main(String[] arguments) {
        try {
            JoinedLoad load = new JoinedLoad(arguments[0]);
            until(() -> load.isSettled(Integer.parseInt(arguments[1])));
            switch (arguments[2]) {
                case "settle" -> System.out.println("ready");
                case "list" -> load.list(Integer.parseInt(arguments[3]));
                case "topics" -> load.timeTopics(Integer.parseInt(arguments[3]));
                case "kill" -> load.timePauses(ProcessHandle.of(Long.parseLong(arguments[3])).orElseThrow());
                default -> throw new IllegalArgumentException(arguments[2]);
            }
            System.exit(0);
        } catch (Exception e) {
            e.printStackTrace();
            System.exit(1);
        }
    }

    /** Whether every shard has all its copies and its wanted leader, which the routes name, and every node leads. */
    private boolean isSettled(int count) throws Exception {
        JSONObject status = JSON.parseObject(call(CLUSTER_STATUS, Map.of()).getBody());
        JSONObject shards = status.getJSONObject("map").getJSONObject("shards");
        ClusterInfo routes = ClusterInfo.decode(call(RequestCode.GET_BROKER_CLUSTER_INFO, Map.of()).getBody(),
            ClusterInfo.class);
        Set<String> leaders = new HashSet<>();
        for (String name : shards.keySet()) {
            JSONObject wanted = shards.getJSONObject(name).getJSONObject("placement");
            JSONObject actual = status.getJSONObject("shards").getJSONObject(name);
            if (!shards.getJSONObject(name).getBooleanValue("isFounded") || !actual.getBooleanValue("isSettled")
                || wanted.getJSONArray("replicas").size() < Math.min(3, status.getJSONObject("nodes").size())
                || wanted.get("moving") != null || !wanted.getString("leader").equals(actual.getString("leader"))) {
                return false;
            }
            String leaderHost = status.getJSONObject("map").getJSONObject("nodes")
                .getJSONObject(actual.getString("leader")).getString("advertised");
            if (!routes.getBrokerAddrTable().get(name).selectBrokerAddr().startsWith(leaderHost + ":")) {
                return false;
            }
            leaders.add(actual.getString("leader"));
        }
        return shards.size() == count && leaders.equals(status.getJSONObject("nodes").keySet());
    }

    /** {@code ogive bench} measures the first broker that its name server lists. */
    private void list(int firstPort) throws Exception {
        byte[] all = call(RequestCode.GET_BROKER_CLUSTER_INFO, Map.of()).getBody();
        List<Callable<Void>> servers = new ArrayList<>();
        for (String shard : new TreeMap<>(ClusterInfo.decode(all, ClusterInfo.class).getBrokerAddrTable()).keySet()) {
            ClusterInfo one = ClusterInfo.decode(all, ClusterInfo.class);
            one.getBrokerAddrTable().keySet().retainAll(Set.of(shard));
            ServerSocket listener = new ServerSocket(firstPort + servers.size(), 0, InetAddress.getLoopbackAddress());
            servers.add(() -> answerAll(listener, one.encode()));
        }
        System.out.println("ready");
        pool.invokeAny(servers);
    }

    private static Void answerAll(ServerSocket listener, byte[] body) throws IOException, RemotingCommandException {
        while (true) {
            try (Socket socket = listener.accept()) {
                RemotingCommand reply = RemotingCommand.createResponseCommand(0, null);
                reply.setOpaque(read(socket).getOpaque());
                reply.setBody(body);
                write(socket, reply);
            }
        }
    }

    private void timeTopics(int present) throws Exception {
        List<Callable<Void>> creators = new ArrayList<>();
        for (int i = 0; i < CREATORS; i++) {
            int first = i;
            creators.add(() -> {
                for (int number = first; number < present; number += CREATORS) {
                    createTopic("present-" + number, 8);
                }
                return null;
            });
        }
        for (Future<Void> creator : pool.invokeAll(creators)) {
            creator.get();
        }
        double[] millis = new double[TIMED_TOPICS];
        for (int i = 0; i < millis.length; i++) {
            long began = System.nanoTime();
            createTopic("timed-" + i, 8);
            millis[i] = (System.nanoTime() - began) / 1e6;
        }
        Arrays.sort(millis);
        System.out.println("{\"name\":\"topics\",\"median_ms\":" + millis[millis.length / 2] + ",\"longest_ms\":"
            + millis[millis.length - 1] + "}");
    }

    /** Each pause lasts from the kill until every queue has had a message that was sent after it. */
    private void timePauses(ProcessHandle node) throws Exception {
        String topic = "pauses-" + node.pid();
        createTopic(topic, 1);
        Map<String, Long> delivered = new ConcurrentHashMap<>();
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(topic);
        consumer.setNamesrvAddr(host + ":9876");
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(message -> delivered.putIfAbsent(message.getKeys(), System.nanoTime()));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        DefaultMQProducer producer = new DefaultMQProducer(topic);
        producer.setNamesrvAddr(host + ":9876");
        producer.start();
        List<MessageQueue> queues = producer.fetchPublishMessageQueues(topic);

        for (int i = 0; i < 20; i++) {
            sendToEach(producer, queues, "before-" + i);
        }
        until(() -> delivered.size() == 20 * queues.size());
        delivered.clear();

        long killed = System.nanoTime();
        node.destroyForcibly();
        // A node that is still dying could answer.
        Thread.sleep(PAUSE_MILLIS);
        sendToEach(producer, queues, "after");
        long sent = System.nanoTime();
        until(() -> delivered.keySet().stream().filter(key -> key.startsWith("after")).count() == queues.size());
        long received = delivered.entrySet().stream().filter(entry -> entry.getKey().startsWith("after"))
            .mapToLong(Map.Entry::getValue).max().orElseThrow();
        System.out.println("{\"name\":\"pauses\",\"send_seconds\":" + (sent - killed) / 1e9 + ",\"push_seconds\":"
            + (received - killed) / 1e9 + "}");
    }

    /** Sends to all queues at once, each until it succeeds. */
    private void sendToEach(DefaultMQProducer producer, List<MessageQueue> queues, String key) throws Exception {
        List<Callable<Void>> sends = new ArrayList<>();
        for (MessageQueue queue : queues) {
            sends.add(() -> {
                Message message = new Message(queue.getTopic(), "", key + "-" + queue.getBrokerName(), new byte[1024]);
                until(() -> producer.send(message, (all, sent, argument) -> queue, null) != null);
                return null;
            });
        }
        for (Future<Void> send : pool.invokeAll(sends)) {
            send.get();
        }
    }

    /** On as many shards as a topic usually gets. */
    private void createTopic(String name, int queues) throws Exception {
        call(RequestCode.UPDATE_AND_CREATE_TOPIC, Map.of("topic", name, "defaultTopic", "TBW102", "perm", 6,
            "readQueueNums", queues, "writeQueueNums", queues, "topicFilterType", "SINGLE_TAG", "order", false));
    }

    private RemotingCommand call(int code, Map<String, ?> fields) throws Exception {
        RemotingCommand request = RemotingCommand.createRequestCommand(code, null);
        fields.forEach((name, value) -> request.addExtField(name, value.toString()));
        try (Socket socket = new Socket(host, 9876)) {
            socket.setSoTimeout(30_000);
            write(socket, request);
            RemotingCommand reply = read(socket);
            if (reply.getCode() != 0) {
                throw new IOException("code " + reply.getCode() + ": " + reply.getRemark());
            }
            return reply;
        }
    }

    private static void write(Socket socket, RemotingCommand command) throws IOException {
        Channels.newChannel(socket.getOutputStream()).write(command.encode());
    }

    private static RemotingCommand read(Socket socket) throws IOException, RemotingCommandException {
        DataInputStream input = new DataInputStream(socket.getInputStream());
        byte[] frame = new byte[input.readInt()];
        input.readFully(frame);
        return RemotingCommand.decode(ByteBuffer.wrap(frame));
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
            Thread.sleep(PAUSE_MILLIS);
        }
        throw new IllegalStateException("the cluster does not serve", last);
    }
}
