package ogive.compat.mqadmin;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import ogive.compat.support.OwnServer;
import ogive.compat.support.Verdicts;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.body.QueueTimeSpan;
import org.junit.jupiter.api.Test;

/** Calls of Apache's admin library for which mqadmin has no command. */
@SuppressWarnings("deprecation") // The pull consumer.
class AdminLibraryTest extends MqadminScenario {
    private static final String UNDECIDED = "TRANS_CHECK_MAX_TIME_TOPIC";

    @Test
    @OwnServer("transactionCheckMax=2")
    void resumedTransactionIsCheckedAgain() throws Exception {
        createTopic(1);
        AtomicReference<LocalTransactionState> verdict = new AtomicReference<>(LocalTransactionState.UNKNOW);
        TransactionMQProducer sender = new TransactionMQProducer(unique("sender"));
        sender.setTransactionListener(new Verdicts(half -> verdict.get()));
        start(sender).sendMessageInTransaction(message("stuck"), LocalTransactionState.UNKNOW);
        MessageClientExt listed = (MessageClientExt) awaitStored(UNDECIDED).get(0);

        verdict.set(LocalTransactionState.COMMIT_MESSAGE);
        assertTrue(admin.resumeCheckHalfMessage(UNDECIDED, listed.getOffsetMsgId()));
        assertEquals("stuck", body(awaitStored(topic).get(0)));
    }

    @Test
    void timeSpanTellsHowFarAGroupIsBehind() throws Exception {
        createTopic(1);
        sendAll(numbered("message", 4));
        List<Long> times = stored(queue(0)).stream().map(MessageExt::getStoreTimestamp).toList();
        pullConsumer(group).pull(queue(0), "*", 0, 1);
        commit(0, 2);

        long earliest = System.currentTimeMillis();
        QueueTimeSpan span = admin.queryConsumeTimeSpan(topic, group).get(0);
        assertEquals(queue(0), span.getMessageQueue());
        assertEquals(List.of(times.get(0), times.get(1), times.get(3)),
            List.of(span.getMinTimeStamp(), span.getConsumeTimeStamp(), span.getMaxTimeStamp()));
        long measuredAt = times.get(2) + span.getDelayTime();
        assertTrue(earliest <= measuredAt && measuredAt <= System.currentTimeMillis());
    }

    @Test
    void memberTellsTheOffsetsThatItHolds() throws Exception {
        createTopic(1);
        List<String> sent = sendAll(numbered("message", 3));
        DefaultMQPushConsumer consumer = member();
        start(consumer).awaitAll(sent);
        String id = consumer.buildMQClientId();
        for (String asked : List.of("", id)) {
            eventually(() ->
                assertEquals(Map.of(id, Map.of(queue(0), 3L)), admin.getConsumeStatus(topic, group, asked)));
        }
    }
}
