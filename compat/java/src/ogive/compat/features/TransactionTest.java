package ogive.compat.features;

import static ogive.compat.harness.Await.eventually;
import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.stream.Collectors;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.Inbox;
import ogive.compat.support.OwnServer;
import ogive.compat.support.Scenario;
import ogive.compat.support.Verdicts;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;

@SuppressWarnings("deprecation") // The way to a verdict outside a listener.
class TransactionTest extends Scenario {
    /** The verdict for each body, when the broker asks. Any other body is undecided. */
    private final Map<String, LocalTransactionState> onCheck = new ConcurrentHashMap<>();
    private final Queue<MessageExt> checked = new ConcurrentLinkedQueue<>();
    /** The bodies for which a check has been answered with a verdict. */
    private final Set<String> decidedOnCheck = ConcurrentHashMap.newKeySet();

    @Test
    void onlyCommittedMessageIsDelivered() throws Exception {
        createTopic(1);
        TransactionMQProducer sender = transactionalProducer();
        sender.sendMessageInTransaction(message("undecided"), UNKNOW);
        sender.sendMessageInTransaction(message("rolled back"), ROLLBACK_MESSAGE);
        SendResult committed = sender.sendMessageInTransaction(message("committed", "n", "1"), COMMIT_MESSAGE);

        Inbox inbox = consume();
        inbox.expect("committed");
        assertEquals(committed.getMsgId(), inbox.await("committed").message().getMsgId());
        assertEquals("1", inbox.await("committed").message().getProperty("n"));
    }

    @Test
    void anotherProducerOfTheGroupIsAsked() throws Exception {
        createTopic(1);
        TransactionMQProducer gone = transactionalProducer();
        gone.sendMessageInTransaction(message("rolled back"), UNKNOW);
        gone.sendMessageInTransaction(message("committed"), UNKNOW);
        gone.shutdown();

        onCheck.putAll(Map.of("rolled back", ROLLBACK_MESSAGE, "committed", COMMIT_MESSAGE));
        transactionalProducer().send(message("hello"));
        eventually(() -> assertEquals(onCheck.keySet(), decidedOnCheck));
        Inbox inbox = consume();
        inbox.await("committed");
        send("last");
        inbox.awaitAll(List.of("hello", "last"));
        assertEquals(Set.of("hello", "committed", "last"), Set.copyOf(inbox.bodies()));
        assertEquals(Set.of(topic), checked.stream().map(MessageExt::getTopic).collect(Collectors.toSet()));
    }

    @Test
    void firstCheckWaitsForTheMessagesOwnTimeout() throws Exception {
        createTopic(1);
        onCheck.put("slow", COMMIT_MESSAGE);
        Inbox inbox = consume();
        long before = System.currentTimeMillis();
        Message slow = message("slow", "CHECK_IMMUNITY_TIME_IN_SECONDS", "5");
        transactionalProducer().sendMessageInTransaction(slow, UNKNOW);
        assertNotBefore(before + 5000, inbox.await("slow"));
    }

    @Test
    @OgiveOnly("delivers a message once for each commit, even after a rollback")
    void firstVerdictWins() throws Exception {
        createTopic(1);
        TransactionMQProducer sender = transactionalProducer();
        decide(sender, sendHalf(sender, "committed"), COMMIT_MESSAGE, COMMIT_MESSAGE, ROLLBACK_MESSAGE);
        decide(sender, sendHalf(sender, "rolled back"), ROLLBACK_MESSAGE, COMMIT_MESSAGE);
        decide(sender, sendHalf(sender, "last"), COMMIT_MESSAGE);
        consume().expect("committed", "last");
    }

    @Test
    @OwnServer({"transactionCheckMax=3", "transactionTimeOut=5000"})
    void oneOutOfChecksIsListedAndLateVerdictSettlesIt() throws Exception {
        createTopic(1);
        TransactionMQProducer sender = transactionalProducer();
        sender.send(message("hello"));
        SendResult half = sendHalf(sender, "stuck");

        assertEquals(List.of("stuck"), bodies(awaitStored("TRANS_CHECK_MAX_TIME_TOPIC")));
        eventually(() -> assertEquals(3, checked.size()));
        assertEquals(List.of("hello"), bodies(stored(queue(0))));
        decide(sender, half, COMMIT_MESSAGE);
        consume().expect("hello", "stuck");
    }

    @Test
    @OwnServer("transactionCheckMax=1000")
    void undecidedOnesAreCheckedAfterCrash() throws Exception {
        createTopic(1);
        TransactionMQProducer sender = transactionalProducer();
        sendHalf(sender, "rolled back");
        sendHalf(sender, "committed");
        crash();

        onCheck.putAll(Map.of("rolled back", ROLLBACK_MESSAGE, "committed", COMMIT_MESSAGE));
        eventually(() -> assertEquals(onCheck.keySet(), decidedOnCheck));
        Inbox inbox = consume();
        inbox.await("committed");
        send("last");
        inbox.await("last");
        assertEquals(Set.of("committed", "last"), Set.copyOf(inbox.bodies()));
    }

    @Test
    @OgiveOnly("delivers a message once for each commit, even after a rollback")
    @OwnServer
    void verdictsSurviveCrash() throws Exception {
        createTopic(1);
        TransactionMQProducer sender = transactionalProducer();
        List<SendResult> halves =
            List.of(sendHalf(sender, "rolled back"), sendHalf(sender, "committed"), sendHalf(sender, "last"));
        decide(sender, halves.get(0), ROLLBACK_MESSAGE);
        decide(sender, halves.get(1), COMMIT_MESSAGE);
        awaitStored(topic);
        crash();

        eventually(() -> sender.maxOffset(queue(0)));
        for (SendResult half : halves) {
            decide(sender, half, COMMIT_MESSAGE);
        }
        consume().expect("committed", "last");
    }

    /** A producer whose local transaction ends as the argument of its send says. */
    private TransactionMQProducer transactionalProducer() throws MQClientException {
        TransactionMQProducer sender = new TransactionMQProducer(topic + "-senders");
        sender.setTransactionListener(new Verdicts(message -> {
            checked.add(message);
            LocalTransactionState verdict = onCheck.getOrDefault(body(message), UNKNOW);
            if (verdict != UNKNOW) {
                decidedOnCheck.add(body(message));
            }
            return verdict;
        }));
        return start(sender);
    }

    /** The first half of sendMessageInTransaction, whose own result lacks the offset id that a verdict needs. */
    private SendResult sendHalf(TransactionMQProducer sender, String body) throws Exception {
        Message half = message(body, "TRAN_MSG", "true");
        MessageAccessor.putProperty(half, "PGROUP", sender.getProducerGroup());
        return sender.send(half);
    }

    private void decide(TransactionMQProducer sender, SendResult half, LocalTransactionState... verdicts)
            throws Exception {
        for (LocalTransactionState verdict : verdicts) {
            sender.getDefaultMQProducerImpl().endTransaction(message("unsent"), half, verdict, null);
        }
    }
}
