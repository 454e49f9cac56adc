package ogive.compat.deployment;

import static ogive.compat.harness.Await.eventually;
import static ogive.compat.harness.Implementation.APACHE;
import static ogive.compat.harness.Server.BROKER_NAME;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.IOException;
import java.lang.reflect.Method;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import ogive.compat.harness.Node;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.harness.Server;
import ogive.compat.support.Inbox;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.constant.PermName;
import org.junit.jupiter.api.Test;

@OgiveOnly("is only one half of this")
@SuppressWarnings("deprecation") // The accessor to a producer's routes.
class TakeoverTest extends Scenario {
    @Override
    protected Server server(Method test) throws IOException {
        return closeLater(Server.start(APACHE, APACHE));
    }

    @Test
    void ogiveJoinsApachesClusterAndTakesOverATopic() throws Exception {
        createTopic(1);
        send("before");
        Inbox inbox = consume();
        Node ogive = closeLater(Node.broker(topic, "b", "127.0.0.1"))
            .set("brokerName=broker-b", "namesrvAddr=" + nameServerAddress()).start();
        eventually(() -> admin.createAndUpdateTopicConfig(ogive.address(), new TopicConfig(topic, 1, 1, 6)));
        awaitWritable(BROKER_NAME, "broker-b");
        List<String> shared = sendAll(numbered("shared", 8));

        updateTopic(new TopicConfig(topic, 1, 1, PermName.PERM_READ));
        awaitWritable("broker-b");
        List<String> taken = sendAll(numbered("taken", 8));
        inbox.awaitAll(shared);
        inbox.awaitAll(taken);
        assertEquals(Set.of(BROKER_NAME, "broker-b"), brokersOf(inbox, shared));
        assertEquals(Set.of("broker-b"), brokersOf(inbox, taken));
    }

    private void awaitWritable(String... brokers) {
        eventually(() -> assertEquals(Set.of(brokers), producer.getDefaultMQProducerImpl().getTopicPublishInfoTable()
            .get(topic).getMessageQueueList().stream().map(each -> each.getBrokerName()).collect(Collectors.toSet())));
    }

    private static Set<String> brokersOf(Inbox inbox, List<String> bodies) {
        return inbox.deliveries().stream().filter(each -> bodies.contains(each.body()))
            .map(each -> each.message().getBrokerName()).collect(Collectors.toSet());
    }
}
