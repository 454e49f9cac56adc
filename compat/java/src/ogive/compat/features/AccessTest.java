package ogive.compat.features;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.io.IOException;
import java.lang.reflect.Method;
import java.util.List;
import java.util.concurrent.ConcurrentLinkedQueue;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.Scenario;
import ogive.compat.support.Verdicts;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.RPCHook;
import org.junit.jupiter.api.Test;

/** Clients that sign their requests and speak TLS, against a server that insists on both. */
@OgiveOnly("5.x ignores aclEnable, and takes the settings for TLS only from its JVM")
@SuppressWarnings("deprecation") // A producer's look-ups.
class AccessTest extends Scenario {
    private static final String PASSWORD = "密码 12345678";

    @Override
    protected void deploy(Method test) throws IOException {
        server = guardedServer(PASSWORD);
    }

    private static RPCHook signing(String password) {
        return new AclClientRPCHook(new SessionCredentials("shop", password));
    }

    private <T extends DefaultMQProducer> T secure(T client) throws Exception {
        client.setUseTLS(true);
        return start(client);
    }

    @Test
    void grantsForTopicAndGroupAreEnoughForEverything() throws Exception {
        TransactionMQProducer sender = new TransactionMQProducer(unique("producer"), signing(PASSWORD));
        sender.setTransactionListener(new Verdicts(message -> LocalTransactionState.COMMIT_MESSAGE));
        producer = secure(sender);
        SendResult sent = send(message("retried", "KEYS", "订单-1"));
        sender.send(List.of(message("batch-1"), message("batch-2")));
        sender.sendOneway(message("one-way"));
        sender.sendMessageInTransaction(message("committed"), LocalTransactionState.COMMIT_MESSAGE);
        sender.sendMessageInTransaction(message("checked"), LocalTransactionState.UNKNOW);

        ConcurrentLinkedQueue<String> consumed = new ConcurrentLinkedQueue<>();
        DefaultMQPushConsumer consumer =
            new DefaultMQPushConsumer(group, signing(PASSWORD), new AllocateMessageQueueAveragely());
        consumer.setUseTLS(true);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            MessageExt message = messages.get(0);
            consumed.add(body(message));
            boolean fails = body(message).equals("retried") && message.getReconsumeTimes() == 0;
            return fails ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        start(consumer);
        eventually(() -> assertEquals(
            List.of("batch-1", "batch-2", "checked", "committed", "one-way", "retried", "retried"),
            consumed.stream().sorted().toList()));

        assertEquals("retried", body(sender.viewMessage(topic, sent.getOffsetMsgId())));
        assertEquals("retried", body(sender.queryMessage(topic, "订单-1", 1, 0, Long.MAX_VALUE).getMessageList().get(0)));
    }

    @Test
    void othersAreRefused() throws Exception {
        assertRefused(secure(new DefaultMQProducer(unique("unsigned"))), topic, "needs a user's name and password");
        assertRefused(secure(new DefaultMQProducer(unique("guesser"), signing("guess"))), topic, "another password");
        assertRefused(secure(new DefaultMQProducer(unique("shop"), signing(PASSWORD))), "payroll",
            "lacks the permission Pub on Topic:payroll");
    }

    private static void assertRefused(DefaultMQProducer sender, String to, String why) {
        Throwable refusal = assertThrows(Exception.class, () -> sender.send(new Message(to, new byte[1])));
        assertContains(refusal + " " + refusal.getCause(), why);
    }
}
