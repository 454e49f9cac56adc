package ogive.compat.features;

import static org.junit.jupiter.api.Assertions.assertEquals;

import ogive.compat.support.Inbox;
import ogive.compat.support.OwnServer;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.Test;

class DelayLevelTest extends Scenario {
    @Test
    void levelsFollowTheConfiguration() throws Exception {
        createTopic(1);
        Inbox inbox = consume();
        long before = System.currentTimeMillis();
        SendResult second = sendAtLevel(2);
        sendAtLevel(18);
        sendAtLevel(99);

        assertNotBefore(before + 2000, inbox.await("level 2"));
        assertNotBefore(before + 4000, inbox.await("level 18"));
        assertNotBefore(before + 4000, inbox.await("level 99"));
        assertEquals(second.getMsgId(), inbox.await("level 2").message().getMsgId());
    }

    @Test
    @OwnServer("messageDelayLevel=")
    void defaultLevelsAreApaches() throws Exception {
        assertEquals("1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h",
            admin.getBrokerConfig(server.brokerAddress()).getProperty("messageDelayLevel"));
        createTopic(1);
        Inbox inbox = consume();
        long before = System.currentTimeMillis();
        sendAtLevel(18);
        sendAtLevel(2);
        sendAtLevel(0);

        inbox.expect("level 0", "level 2");
        assertNotBefore(before + 5000, inbox.await("level 2"));
    }

    private SendResult sendAtLevel(int level) throws Exception {
        Message message = message("level " + level);
        message.setDelayTimeLevel(level);
        return send(message);
    }
}
