package ogive.compat.support;

import static java.nio.charset.StandardCharsets.UTF_8;
import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import ogive.compat.harness.Child;
import ogive.compat.harness.Server;
import ogive.compat.support.Inbox.Delivery;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.client.consumer.store.RemoteBrokerOffsetStore;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.TestInfo;

/**
 * The base of every test: a server, a topic and a group that no other test uses, and clients that end with the test.
 * It is compiled against the 5.x client and also run with 4.x, so it may use only what both have.
 */
@SuppressWarnings("deprecation") // The pull consumer, and the accessors to a client's state.
public abstract class Scenario {
    protected static final int MAX_BODY = 4 << 20;
    protected static final int TIMEOUT_MILLIS = 20_000;
    private static final AtomicInteger NAMES = new AtomicInteger();

    protected Server server;
    protected String topic;
    protected String group;
    protected DefaultMQProducer producer;
    protected DefaultMQAdminExt admin;

    private final Deque<AutoCloseable> opened = new ArrayDeque<>();

    @BeforeEach
    protected void open(TestInfo test) throws Exception {
        Method method = test.getTestMethod().orElseThrow();
        topic = unique(method.getName());
        group = topic + "-group";
        deploy(method);
    }

    /** Starts the test's servers, and connects to them. */
    protected void deploy(Method test) throws Exception {
        server = server(test);
        startClients();
        eventually(() -> instance(admin).getMQAdminImpl().fetchPublishMessageQueues("TBW102"));
    }

    protected void startClients() throws MQClientException {
        admin = configure(new DefaultMQAdminExt(TIMEOUT_MILLIS));
        admin.start();
        closeLater(admin::shutdown);
        producer = besideAdmin(new DefaultMQProducer(unique("producer")));
        producer.setSendMsgTimeout(TIMEOUT_MILLIS);
        producer.start();
        closeLater(producer::shutdown);
    }

    protected Server server(Method test) throws IOException {
        OwnServer own = test.getAnnotation(OwnServer.class);
        return own == null ? Server.shared() : closeLater(Server.start(topic, own.host(), own.value()));
    }

    /** A server that insists on TLS and on signatures. Its one user, "shop", may use the test's topic and group. */
    protected Server guardedServer(String password) throws IOException {
        Path file = Files.writeString(Child.newFolder("acl").resolve("plain_acl.yml"), """
            accounts:
              - accessKey: shop
                secretKey: %s
                topicPerms: ['%s=PUB|SUB']
                groupPerms: ['%s=SUB']
            """.formatted(password, topic, group));
        return closeLater(Server.start(topic, "127.0.0.1", "aclEnable=true", "aclFile=" + file,
            "tls.server.mode=enforcing"));
    }

    protected String nameServerAddress() {
        return server.nameServerAddress();
    }

    @AfterEach
    protected void close() throws Exception {
        while (!opened.isEmpty()) {
            opened.pop().close();
        }
    }

    protected <T extends AutoCloseable> T closeLater(T resource) {
        opened.push(resource);
        return resource;
    }

    protected static String unique(String name) {
        return name + "-" + NAMES.incrementAndGet();
    }

    // Topics and offsets

    protected void createTopic(int queues) throws Exception {
        updateTopic(new TopicConfig(topic, queues, queues, 6));
        eventually(() -> assertEquals(queues, producer.fetchPublishMessageQueues(topic).size()));
    }

    protected void updateTopic(TopicConfig config) throws Exception {
        admin.createAndUpdateTopicConfig(server.brokerAddress(), config);
    }

    /** Creates the topic with mqadmin, for attributes such as {@code +a=b,+c=d}. */
    protected void createTopic(int queues, String attributes) throws Exception {
        server.mqadmin("updateTopic -c DefaultCluster -t %s -r %d -w %2$d -a %s", topic, queues, attributes);
        eventually(() -> assertEquals(queues, producer.fetchPublishMessageQueues(topic).size()));
    }

    protected MessageQueue queue(int id) {
        return new MessageQueue(topic, Server.BROKER_NAME, id);
    }

    /** Waits until the broker holds this offset for the group. */
    protected void awaitCommitted(int queue, long offset) {
        RemoteBrokerOffsetStore offsets = new RemoteBrokerOffsetStore(instance(admin), group);
        eventually(() -> assertEquals(offset, offsets.readOffset(queue(queue), ReadOffsetType.READ_FROM_STORE)));
    }

    /** Commits an offset for the group, and waits for the broker's acknowledgement. */
    protected void commit(int queue, long offset) throws Exception {
        new RemoteBrokerOffsetStore(instance(admin), group).updateConsumeOffsetToBroker(queue(queue), offset, false);
    }

    /** Kills the broker with SIGKILL, starts it again, and waits until the producer has found it. */
    protected void crash() throws Exception {
        server.crash();
        eventually(() -> producer.fetchPublishMessageQueues(topic));
        eventually(() -> admin.maxOffset(queue(0)));
    }

    // Messages

    protected Message message(String body) {
        return new Message(topic, body.getBytes(UTF_8));
    }

    protected Message message(String body, String property, String value) {
        Message message = message(body);
        MessageAccessor.putProperty(message, property, value);
        return message;
    }

    protected static String body(Message message) {
        return new String(message.getBody(), UTF_8);
    }

    protected static List<String> bodies(List<MessageExt> messages) {
        return messages.stream().map(Scenario::body).toList();
    }

    protected static List<String> numbered(String prefix, int count) {
        return IntStream.range(0, count).mapToObj(number -> prefix + number).toList();
    }

    /** Bytes that no compression shrinks. */
    protected static byte[] noise(int length) {
        byte[] bytes = new byte[length];
        new Random(length).nextBytes(bytes);
        return bytes;
    }

    protected SendResult send(Message message) throws Exception {
        SendResult result = producer.send(message);
        assertEquals(SendStatus.SEND_OK, result.getSendStatus());
        return result;
    }

    protected SendResult send(String body) throws Exception {
        return send(message(body));
    }

    /** Sends the bodies one by one, to each of the topic's queues in turn. */
    protected List<String> sendAll(List<String> bodies) throws Exception {
        for (String body : bodies) {
            send(body);
        }
        return bodies;
    }

    /** Everything that a queue holds now. */
    protected List<MessageExt> stored(MessageQueue queue) throws Exception {
        DefaultMQPullConsumer reader = pullConsumer(unique("reader"));
        List<MessageExt> messages = new ArrayList<>();
        PullResult result = reader.pull(queue, "*", 0, 32);
        while (result.getPullStatus() == PullStatus.FOUND) {
            messages.addAll(result.getMsgFoundList());
            result = reader.pull(queue, "*", result.getNextBeginOffset(), 32);
        }
        assertEquals(PullStatus.NO_NEW_MSG, result.getPullStatus());
        return messages;
    }

    /** Waits until a topic that the broker creates by itself has a message in its one queue, and returns them all. */
    protected List<MessageExt> awaitStored(String name) throws Exception {
        MessageQueue queue = new MessageQueue(name, Server.BROKER_NAME, 0);
        eventually(() -> assertTrue(admin.maxOffset(queue) > 0, name + " is empty"));
        return stored(queue);
    }

    // Clients

    /** Gives a client connections of its own, and makes it notice changes quickly. */
    protected <T extends ClientConfig> T configure(T client) {
        client.setNamesrvAddr(nameServerAddress());
        client.setInstanceName(unique("client"));
        client.setMqClientApiTimeout(TIMEOUT_MILLIS);
        client.setPollNameServerInterval(1000);
        client.setHeartbeatBrokerInterval(2000);
        client.setPersistConsumerOffsetInterval(500);
        return client;
    }

    /** Lets a client use the connections of {@link #admin}, since a set of them is slow to start. */
    private <T extends ClientConfig> T besideAdmin(T client) {
        configure(client).setInstanceName(admin.getInstanceName());
        return client;
    }

    /** The connections and state behind a started client. */
    protected static MQClientInstance instance(ClientConfig client) {
        return MQClientManager.getInstance().getOrCreateMQClientInstance(client);
    }

    protected <T extends DefaultMQProducer> T start(T client) throws MQClientException {
        configure(client).setSendMsgTimeout(TIMEOUT_MILLIS);
        client.start();
        closeLater(client::shutdown);
        return client;
    }

    /** Starts a producer with the client's default settings, on connections of its own. */
    protected <T extends DefaultMQProducer> T startUnchanged(T client) throws MQClientException {
        client.setNamesrvAddr(nameServerAddress());
        client.setInstanceName(unique("default"));
        client.start();
        closeLater(client::shutdown);
        return client;
    }

    /** The same for a consumer, which has its listener. */
    protected void startUnchanged(DefaultMQPushConsumer client) throws MQClientException {
        client.setNamesrvAddr(nameServerAddress());
        client.setInstanceName(unique("default"));
        client.start();
        closeLater(client::shutdown);
    }

    protected DefaultMQPullConsumer pullConsumer(String name) throws MQClientException {
        DefaultMQPullConsumer consumer = besideAdmin(new DefaultMQPullConsumer(name));
        consumer.start();
        closeLater(consumer::shutdown);
        return consumer;
    }

    /**
     * A member of the group, subscribed to the whole topic and not yet started. It starts at the first offset, because
     * one that asks for the last can skip a message that is sent while it starts.
     */
    protected DefaultMQPushConsumer member() throws MQClientException {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        return consumer;
    }

    /** A member that starts at the last offset, as clients do unless they are told otherwise. */
    protected DefaultMQPushConsumer lastOffsetMember() throws MQClientException {
        DefaultMQPushConsumer consumer = member();
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET);
        return consumer;
    }

    /** Starts a consumer with one thread, so that the inbox sees each queue in the order that the broker sent it. */
    protected Inbox start(DefaultMQPushConsumer consumer, Inbox inbox) throws MQClientException {
        if (consumer.getMessageListener() == null) {
            consumer.registerMessageListener(inbox);
        }
        configure(consumer).setConsumeThreadMin(1);
        consumer.setConsumeThreadMax(1);
        consumer.setAwaitTerminationMillisWhenShutdown(TIMEOUT_MILLIS);
        consumer.start();
        closeLater(consumer::shutdown);
        return inbox;
    }

    protected Inbox start(DefaultMQPushConsumer consumer) throws MQClientException {
        return start(consumer, new Inbox());
    }

    protected Inbox consume() throws MQClientException {
        return start(member());
    }

    /** Waits until the consumer reads this many of the topic's queues. */
    protected void awaitQueues(DefaultMQPushConsumer consumer, int count) {
        Set<MessageQueue> held = consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable()
            .keySet();
        eventually(() -> assertEquals(count, held.stream().filter(queue -> queue.getTopic().equals(topic)).count()));
    }

    // Assertions

    protected static void assertContains(String text, String... parts) {
        for (String part : parts) {
            assertTrue(text.contains(part), () -> "no \"" + part + "\" in:\n" + text);
        }
    }

    protected static void assertNotBefore(long due, Delivery delivery) {
        assertTrue(delivery.at() >= due, () -> delivery.body() + " came " + (due - delivery.at()) + " ms early");
    }
}
