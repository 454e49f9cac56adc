package ogive.compat.mqadmin;

import ogive.compat.harness.Server;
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
    void sendMessage() throws Exception {
        assertRow(server.mqadmin("sendMessage -t %s -p typed", topic), Server.BROKER_NAME, 0, "SEND_OK");
        consume().expect("other", "wanted", "typed");
    }

    private void assertShowsIt(String printed) {
        assertRow(printed, "Topic:", topic);
        assertRow(printed, "Keys:", "[key]");
        assertRow(printed, "Queue Offset:", 1);
    }
}
