package ogive.compat.deployment;

import static ogive.compat.harness.Await.eventually;
import static ogive.compat.harness.Implementation.APACHE;
import static ogive.compat.harness.Implementation.OGIVE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.io.IOException;
import java.lang.reflect.Method;
import ogive.compat.harness.Implementation;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.harness.Server;
import ogive.compat.support.Inbox;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.exception.MQClientException;
import org.junit.jupiter.api.Test;

/** A name server and a broker as two processes, in each pairing of Ogive and Apache. */
abstract class SeparateProcessesTest extends Scenario {
    private final Implementation nameServer;
    private final Implementation broker;

    SeparateProcessesTest(Implementation nameServer, Implementation broker) {
        this.nameServer = nameServer;
        this.broker = broker;
    }

    @Override
    protected Server server(Method test) throws IOException {
        return closeLater(Server.start(nameServer, broker));
    }

    @Test
    void routesFollowTheBroker() throws Exception {
        send("to a new topic");
        Inbox inbox = start(member(), new Inbox(delivery -> delivery.reconsumeTimes() > 0));
        inbox.await(2);
        assertContains(server.mqadmin("clusterList"), Server.BROKER_NAME, server.brokerAddress());

        server.broker().kill();
        awaitNoRoute();
        crash();
        send("after the crash");
        inbox.await("after the crash");

        server.broker().stop();
        awaitNoRoute();
    }

    private void awaitNoRoute() {
        eventually(() -> assertEquals(17,
            assertThrows(MQClientException.class, () -> admin.examineTopicRouteInfo(topic)).getResponseCode()));
    }

    static class SameKindTest extends SeparateProcessesTest {
        SameKindTest() {
            super(Implementation.UNDER_TEST, Implementation.UNDER_TEST);
        }
    }

    @OgiveOnly("is only one half of this")
    static class ApacheNameServerTest extends SeparateProcessesTest {
        ApacheNameServerTest() {
            super(APACHE, OGIVE);
        }
    }

    @OgiveOnly("is only one half of this")
    static class ApacheBrokerTest extends SeparateProcessesTest {
        ApacheBrokerTest() {
            super(OGIVE, APACHE);
        }
    }
}
