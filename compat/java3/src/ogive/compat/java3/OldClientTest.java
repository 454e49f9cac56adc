package ogive.compat.java3;

import static java.nio.charset.StandardCharsets.UTF_8;
import static ogive.compat.harness.Await.eventually;
import static ogive.compat.harness.Await.result;
import static org.junit.jupiter.api.Assertions.assertEquals;

import com.alibaba.rocketmq.client.consumer.DefaultMQPushConsumer;
import com.alibaba.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import com.alibaba.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import com.alibaba.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import com.alibaba.rocketmq.client.consumer.listener.MessageListenerOrderly;
import com.alibaba.rocketmq.client.exception.MQClientException;
import com.alibaba.rocketmq.client.impl.MQClientAPIImpl;
import com.alibaba.rocketmq.client.producer.LocalTransactionState;
import com.alibaba.rocketmq.client.producer.SendResult;
import com.alibaba.rocketmq.client.producer.SendStatus;
import com.alibaba.rocketmq.client.producer.TransactionMQProducer;
import com.alibaba.rocketmq.common.TopicConfig;
import com.alibaba.rocketmq.common.consumer.ConsumeFromWhere;
import com.alibaba.rocketmq.common.message.Message;
import com.alibaba.rocketmq.common.message.MessageExt;
import com.alibaba.rocketmq.common.protocol.body.Connection;
import com.alibaba.rocketmq.common.protocol.body.LockBatchRequestBody;
import com.alibaba.rocketmq.remoting.protocol.LanguageCode;
import java.util.List;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.Predicate;
import ogive.compat.harness.Server;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInfo;

/** Java 3.2.6, whose JSON reader fails on any name that it does not know. Each test has a topic of one queue. */
class OldClientTest {
    private static final int TIMEOUT_MILLIS = 20_000;

    private final Queue<String> received = new ConcurrentLinkedQueue<>();
    private String name;
    private String broker;
    private TransactionMQProducer producer;
    private DefaultMQPushConsumer consumer;
    private MQClientAPIImpl admin;

    @BeforeEach
    void createTopicsAndClients(TestInfo test) throws Exception {
        Server server = Server.shared();
        name = test.getTestMethod().orElseThrow().getName();
        broker = server.brokerAddress();

        producer = new TransactionMQProducer(name);
        producer.setNamesrvAddr(server.nameServerAddress());
        producer.setInstanceName(name + "-producer");
        producer.setSendMsgTimeout(TIMEOUT_MILLIS);
        producer.setHeartbeatBrokerInterval(1000);
        producer.setTransactionCheckListener(half ->
            text(half).equals("undecided") ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.UNKNOW);
        producer.start();
        admin = producer.getDefaultMQProducerImpl().getmQClientFactory().getMQClientAPIImpl();
        // A consumer that finds no retry topic looks again only after 30 s.
        for (String topic : List.of(name, "%RETRY%" + name)) {
            admin.createTopic(broker, "TBW102", new TopicConfig(topic, 1, 1, 6), TIMEOUT_MILLIS);
            result(() -> producer.fetchPublishMessageQueues(topic));
        }

        consumer = new DefaultMQPushConsumer(name);
        consumer.setNamesrvAddr(server.nameServerAddress());
        consumer.setInstanceName(name + "-consumer");
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeThreadMin(1);
    }

    @AfterEach
    void stopClients() {
        consumer.shutdown();
        producer.shutdown();
    }

    @Test
    void pushConsumerGetsItsTagsWhetherCompressedOrNot() throws Exception {
        String large = "large".repeat(2000);
        send("other", "other");
        send("wanted", "small");
        send("wanted", large);
        consume("wanted", message -> true);
        expect("small", large);
    }

    @Test
    void failedMessageReturns() throws Exception {
        send("", "again");
        consume("*", message -> message.getReconsumeTimes() == 1);
        expect("again", "again");
    }

    @Test
    void orderlyConsumerLocksItsQueue() throws Exception {
        send("", "first");
        send("", "second");
        consumer.subscribe(name, "*");
        consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            messages.forEach(message -> received.add(text(message)));
            return ConsumeOrderlyStatus.SUCCESS;
        });
        consumer.start();
        expect("first", "second");

        LockBatchRequestBody rival = new LockBatchRequestBody();
        rival.setConsumerGroup(name);
        rival.setClientId("rival");
        rival.setMqSet(Set.copyOf(producer.fetchPublishMessageQueues(name)));
        assertEquals(Set.of(), admin.lockBatchMQ(broker, rival, TIMEOUT_MILLIS));
    }

    @Test
    void transactionIsDecidedAtOnceOrWhenChecked() throws Exception {
        sendInTransaction("rolled back", LocalTransactionState.ROLLBACK_MESSAGE);
        sendInTransaction("committed", LocalTransactionState.COMMIT_MESSAGE);
        consume("*", message -> true);
        expect("committed");
        sendInTransaction("undecided", LocalTransactionState.UNKNOW);
        expect("committed", "undecided");
    }

    @Test
    void resetReplays() throws Exception {
        send("", "once more");
        consume("*", message -> true);
        expect("once more");
        admin.invokeBrokerToResetOffset(broker, name, name, 0, true, TIMEOUT_MILLIS);
        // Apache holds the waiting pull until a message comes.
        send("", "last");
        eventually(() -> {
            consumer.getDefaultMQPushConsumerImpl().doRebalance();
            assertEquals(2, received.stream().filter("once more"::equals).count());
        });
    }

    @Test
    void operatorFindsMessagesAndMembers() throws Exception {
        assertEquals("found", text(producer.viewMessage(send("", "found").getMsgId())));
        consume("*", message -> true);
        expect("found");
        assertEquals(List.of(LanguageCode.JAVA), admin.getConsumerConnectionList(broker, name, TIMEOUT_MILLIS)
            .getConnectionSet().stream().map(Connection::getLanguage).toList());
    }

    private SendResult send(String tag, String body) throws Exception {
        SendResult result = producer.send(new Message(name, tag, body.getBytes(UTF_8)));
        assertEquals(SendStatus.SEND_OK, result.getSendStatus());
        return result;
    }

    private void sendInTransaction(String body, LocalTransactionState verdict) throws MQClientException {
        producer.sendMessageInTransaction(new Message(name, body.getBytes(UTF_8)), (message, none) -> verdict, null);
    }

    private void consume(String tags, Predicate<MessageExt> succeeds) throws MQClientException {
        consumer.subscribe(name, tags);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            received.add(text(messages.get(0)));
            return succeeds.test(messages.get(0)) ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                : ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        consumer.start();
    }

    private void expect(String... bodies) {
        eventually(() -> assertEquals(List.of(bodies), List.copyOf(received)));
    }

    private static String text(Message message) {
        return new String(message.getBody(), UTF_8);
    }
}
