package ogive.compat.mqadmin;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import ogive.compat.harness.Server;
import ogive.compat.support.Inbox;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class MessageCommandTest extends MqadminScenario {
    private SendResult sent;

    @BeforeEach
    void sendOne() throws Exception {
        createTopic(1);
        send("other");
        sent = send(message("wanted", "KEYS", "key"));
    }

    @Test
    void queryByOffsetId() throws Exception {
        assertShowsIt(server.mqadmin("queryMsgById -t %s -i %s", topic, sent.getOffsetMsgId()));
    }

    @Test
    void queryByUniqueId() throws Exception {
        assertShowsIt(server.mqadmin("queryMsgByUniqueKey -t %s -i %s", topic, sent.getMsgId()));
    }

    @Test
    void queryByQueueOffset() throws Exception {
        assertShowsIt(server.mqadmin("queryMsgByOffset -t %s -b %s -i 0 -o 1", topic, Server.BROKER_NAME));
    }

    @Test
    void queryByKey() throws Exception {
        assertRow(server.mqadmin("queryMsgByKey -t %s -k key", topic), sent.getMsgId(), 0, 1);
    }

    @Test
    void queryTrace() throws Exception {
        String traced = unique("traced");
        String id = start(new DefaultMQProducer(traced, true, null)).send(message("traced")).getMsgId();
        eventually(() -> admin.queryMessage("RMQ_SYS_TRACE_TOPIC", id, 32, 0, Long.MAX_VALUE));
        assertRow(server.mqadmin("queryMsgTraceById -i %s", id), "Pub", traced);
    }

    @Test
    void consumeDirectly() throws Exception {
        DefaultMQPushConsumer consumer = member();
        Inbox inbox = start(consumer);
        inbox.await(2);
        assertContains(server.mqadmin("queryMsgById -t %s -i %s -g %s -d %s", topic, sent.getOffsetMsgId(), group,
            consumer.buildMQClientId()), "CR_SUCCESS");
        inbox.expect("other", "wanted", "wanted");
    }

    @Test
    void sendMessage() throws Exception {
        // The command gives a cold JVM 3 s to send, and a try that ran out of them may have been stored.
        eventually(() ->
            assertRow(server.mqadmin("sendMessage -t %s -p typed", topic), Server.BROKER_NAME, 0, "SEND_OK"));
        assertEquals(List.of("other", "wanted", "typed"), bodies(stored(queue(0))).stream().distinct().toList());
    }

    private void assertShowsIt(String printed) {
        assertRow(printed, "Topic:", topic);
        assertRow(printed, "Keys:", "[key]");
        assertRow(printed, "Queue Offset:", 1);
    }
}
