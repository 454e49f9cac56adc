package ogive.compat.deployment;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;

import java.net.Inet6Address;
import java.net.InetSocketAddress;
import ogive.compat.support.Inbox;
import ogive.compat.support.Inbox.Delivery;
import ogive.compat.support.OwnServer;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.producer.SendResult;
import org.junit.jupiter.api.Test;

class Ipv6Test extends Scenario {
    @Test
    @OwnServer(host = "::1")
    void sendRetryAndLookUp() throws Exception {
        createTopic(1);
        SendResult sent = send("six");
        Inbox inbox = start(member(), new Inbox(delivery -> delivery.reconsumeTimes() > 0));

        for (Delivery attempt : inbox.await(2)) {
            assertEquals(new InetSocketAddress("::1", server.brokerPort()), attempt.message().getStoreHost());
            assertInstanceOf(Inet6Address.class, ((InetSocketAddress) attempt.message().getBornHost()).getAddress());
        }
        assertEquals(56, sent.getOffsetMsgId().length());
        assertEquals("six", body(admin.viewMessage(topic, sent.getOffsetMsgId())));
    }
}
