package ogive.compat.deployment;

import static ogive.compat.harness.Await.eventually;
import static ogive.compat.harness.Implementation.APACHE;
import static ogive.compat.harness.Implementation.APACHE_4;
import static ogive.compat.harness.Implementation.OGIVE;
import static ogive.compat.harness.Implementation.OGIVE_BINARY;
import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import ogive.compat.harness.Child;
import ogive.compat.harness.Implementation;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.harness.Server;
import ogive.compat.support.Inbox;
import ogive.compat.support.Scenario;
import ogive.compat.support.Verdicts;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

/** Apache's broker writes a store and ends. Ogive imports it and takes its place, and the same clients go on. */
@SuppressWarnings("deprecation") // The pull consumer.
abstract class ImportTest extends Scenario {
    /** The last level outlasts the test. */
    private static final List<String> SETTINGS = List.of("messageDelayLevel=1s 1s 1s 2h", "transactionCheckMax=100000",
        "flushConsumerOffsetInterval=100", "mappedFileSizeCommitLog=1048576", "mappedFileSizeConsumeQueue=2000",
        "enableLmq=false", "enableMultiDispatch=false");
    private static final int LAST_LEVEL = 4;

    private final Implementation apache;
    private final List<String> settings = new ArrayList<>(SETTINGS);
    private final AtomicInteger checks = new AtomicInteger();
    private volatile LocalTransactionState onCheck = UNKNOW;

    ImportTest(Implementation apache, String... more) {
        this.apache = apache;
        settings.addAll(List.of(more));
    }

    @Override
    protected Server server(Method test) throws IOException {
        return closeLater(Server.start(OGIVE, apache, settings.toArray(String[]::new)));
    }

    void endApache() throws Exception {
        server.broker().stop();
    }

    @Test
    void clientsGoOnWhereApacheLeftThem() throws Exception {
        updateTopic(new TopicConfig(topic, 3, 3, 6));
        eventually(() -> producer.send(message("deleted with its topic"), queue(0)));
        admin.deleteTopicInBroker(Set.of(server.brokerAddress()), topic);
        createTopic(3);
        fillQueues();
        DefaultMQPullConsumer failing = pullConsumer(group);
        List<MessageExt> failed = stored(queue(0));
        for (int level : new int[] {1, LAST_LEVEL, -1}) {
            failing.sendMessageBack(failed.get(level + 1), level, Server.BROKER_NAME);
        }
        List<String> retried = described(awaitStored("%RETRY%" + group));
        List<String> dead = described(awaitStored("%DLQ%" + group));
        failing.shutdown();
        List<String> farOff = leavePendingWork();
        commit(0, 149);
        commit(1, 12);
        String file = settings.contains("enableLmq=true") ? "lmqConsumerOffset" : "consumerOffset";
        Path offsets = server.store().resolve("config/" + file + ".json.bak");
        eventually(() -> assertContains(Files.readString(offsets), "1:12"));
        List<List<String>> before = List.of(described(stored(queue(0))), described(stored(queue(1))));

        Path data = Child.newFolder("imported");
        String[] command = {"import", "--json", "--from", server.store().toString(), "--data", data.toString()};
        assertContains(ogive(1, command), "its broker is running");
        endApache();
        List<String> files = files(server.store());
        // A kill can come while Apache rewrites one of its files.
        String report = ogive(0, command).replaceAll("\\{[^{]*bak was read\"},?", "");
        assertContains(report, "\"dead_letters\":1", "\"transactions\":1", "\"omissions\":[]");
        assertEquals(files, files(server.store()));
        server.replaceBroker(data);

        eventually(() -> assertEquals(before, List.of(described(stored(queue(0))), described(stored(queue(1))))));
        assertEquals(retried, described(awaitStored("%RETRY%" + group)));
        assertEquals(dead, described(awaitStored("%DLQ%" + group)));
        assertEquals(List.of("m7"), bodies(admin.queryMessage(topic, "key7", 9, 0, Long.MAX_VALUE).getMessageList()));
        assertEquals("m9", body(admin.viewMessage(topic, failed.get(9).getMsgId())));

        onCheck = COMMIT_MESSAGE;
        Inbox inbox = consume();
        List<String> expected = new ArrayList<>(List.of("m149", "m2", "committed", "undecided", "delayed", "new"));
        expected.addAll(apache == APACHE ? List.of("soon") : List.of());
        assertEquals(150, producer.send(message("new"), queue(0)).getQueueOffset());
        inbox.awaitAll(expected);
        assertEquals(expected.stream().sorted().toList(), inbox.bodies().stream().sorted().toList());
        String timers = ogive(0, "timer", "list", "--json", "-n", nameServerAddress());
        assertContains(timers, failed.get(LAST_LEVEL + 1).getMsgId());
        assertContains(timers, farOff.toArray(String[]::new));
        assertEquals(farOff.size() + 1, timers.split("\"topic\"").length - 1, timers);
    }

    /** Several files of the log and of a queue, with keys, tags, a batch and a compressed body. */
    private void fillQueues() throws Exception {
        for (int number = 0; number < 150; number++) {
            Message message = message("m" + number, "名", "值" + number);
            message.setKeys("key" + number);
            message.setTags("tag" + number % 3);
            message.setFlag(number);
            producer.send(message, queue(0));
        }
        for (int number = 0; number < 9; number++) {
            producer.send(new Message(topic, noise(300_000 + number)), queue(1));
        }
        producer.send(message("squeezed ".repeat(2000)), queue(1));
        producer.send(List.of(message("first of a batch"), message("second of a batch")), queue(1));
    }

    /** Returns the ids of the messages that will not be due during the test. */
    private List<String> leavePendingWork() throws Exception {
        TransactionMQProducer sender = new TransactionMQProducer(unique("transactions"));
        sender.setTransactionListener(new Verdicts(message -> {
            checks.incrementAndGet();
            return body(message).equals("undecided") ? onCheck : UNKNOW;
        }));
        start(sender);
        eventually(() -> sender.fetchPublishMessageQueues(topic));
        decide(sender, "rolled back", ROLLBACK_MESSAGE);
        MessageQueue verdicts = new MessageQueue("RMQ_SYS_TRANS_OP_HALF_TOPIC", Server.BROKER_NAME, 0);
        eventually(() -> assertTrue(
            instance(admin).getMQClientAPIImpl().getMaxOffset(server.brokerAddress(), verdicts, TIMEOUT_MILLIS) > 0));
        decide(sender, "committed", COMMIT_MESSAGE);
        decide(sender, "undecided", UNKNOW);
        producer.send(message("delayed", "DELAY", "1"), queue(2));
        eventually(() -> assertTrue(checks.get() >= 2 && admin.maxOffset(queue(2)) == 2));

        List<String> farOff = new ArrayList<>();
        farOff.add(producer.send(message("in two hours", "DELAY", "" + LAST_LEVEL), queue(2)).getMsgId());
        if (apache == APACHE) {
            farOff.add(producer.send(message("in a week", "TIMER_DELAY_SEC", "604800"), queue(2)).getMsgId());
            SendResult recalled = producer.send(message("recalled", "TIMER_DELAY_SEC", "3600"), queue(2));
            producer.recallMessage(topic, recalled.getRecallHandle());
            producer.send(message("soon", "TIMER_DELAY_SEC", "20"), queue(2));
        }
        return farOff;
    }

    private void decide(TransactionMQProducer sender, String body, LocalTransactionState verdict) throws Exception {
        Message half = message(body, "TRAN_MSG", "true");
        half.getProperties().put("PGROUP", sender.getProducerGroup());
        sender.getDefaultMQProducerImpl().endTransaction(half, sender.send(half, queue(2)), verdict, null);
    }

    /** All that a consumer sees of each message, but its position. */
    private static List<String> described(List<MessageExt> messages) {
        assertFalse(messages.isEmpty());
        return messages.stream().map(message -> List.of(message.getQueueOffset(), message.getMsgId(), message.getFlag(),
            message.getSysFlag(), message.getBornTimestamp(), message.getStoreTimestamp(), message.getBornHost(),
            message.getStoreHost(), message.getReconsumeTimes(), new TreeMap<>(message.getProperties()),
            Arrays.hashCode(message.getBody())).toString()).toList();
    }

    private static List<String> files(Path folder) throws IOException {
        try (Stream<Path> paths = Files.walk(folder)) {
            return paths.map(path -> path + " " + path.toFile().lastModified()).sorted().toList();
        }
    }

    private static String ogive(int status, String... arguments) throws Exception {
        List<String> command = Stream.concat(Stream.of(OGIVE_BINARY), Stream.of(arguments)).toList();
        try (Child ogive = new Child(Child.newFolder("ogive-" + arguments[0]), command, "")) {
            assertEquals(status, ogive.awaitExit(), ogive.stderr());
            return ogive.stdout() + ogive.stderr();
        }
    }

    @OgiveOnly("is only one half of this")
    static class StoppedImportTest extends ImportTest {
        StoppedImportTest() {
            super(APACHE, "enableLmq=true", "enableMultiDispatch=true");
        }
    }

    @OgiveOnly("is only one half of this")
    static class KilledDledgerImportTest extends ImportTest {
        KilledDledgerImportTest() {
            super(APACHE, "enableDLegerCommitLog=true", "dLegerGroup=broker-a", "dLegerSelfId=n0",
                "dLegerPeers=n0-127.0.0.1:19911");
        }

        @Override
        void endApache() {
            server.broker().kill();
        }
    }

    @OgiveOnly("is only one half of this")
    static class KilledVersion4ImportTest extends ImportTest {
        KilledVersion4ImportTest() {
            super(APACHE_4);
        }

        @Override
        void endApache() {
            server.broker().kill();
        }
    }
}
