package ogive.compat.features;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.Inbox;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.TopicConfig;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

@OgiveOnly("splits the queues between the members, and loses what each does not want")
class MixedSubscriptionTest extends Scenario {
    private static final int QUEUES = 4;

    private DefaultMQPushConsumer senior;
    private Inbox ofSenior;

    @BeforeEach
    void startSenior() throws Exception {
        createTopic(QUEUES);
        senior = subscriber(topic, "old");
        ofSenior = start(senior);
        awaitQueues(senior, QUEUES);
    }

    @Test
    void memberWithOtherTagsIsVisiblyRefused() throws Exception {
        DefaultMQPushConsumer junior = subscriber(topic, "new");
        start(junior);
        awaitRefusal(junior);
        ofSenior.awaitAll(sendTagged("old"));

        assertContains(server.mqadmin("consumerConnection -g %s", group), id(senior), id(junior));
        assertContains(server.mqadmin("consumerStatus -g %s -i %s", group, id(junior)), "#Consumer Subscription#",
            "SubExpression: new");
        List<String> logged = server.broker().stderr().lines()
            .filter(line -> line.contains("conflict") && line.contains(id(junior))).toList();
        assertEquals(1, logged.size(), logged::toString);
        assertContains(logged.get(0), id(senior));
    }

    @Test
    void memberWithOtherTopicIsRefused() throws Exception {
        String other = unique("other");
        updateTopic(new TopicConfig(other, 1, 1, 6));
        DefaultMQPushConsumer junior = subscriber(other, "*");
        start(junior);
        awaitRefusal(junior);
        ofSenior.awaitAll(sendTagged("old"));
    }

    @Test
    void rollingDeployChangesTheSubscription() throws Exception {
        DefaultMQPushConsumer junior = subscriber(topic, "new");
        Inbox ofJunior = start(junior);
        awaitRefusal(junior);
        senior.shutdown();

        awaitQueues(junior, QUEUES);
        ofJunior.awaitAll(sendTagged("new"));
    }

    private DefaultMQPushConsumer subscriber(String name, String tags) throws MQClientException {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group);
        consumer.subscribe(name, tags);
        return consumer;
    }

    private List<String> sendTagged(String tag) throws Exception {
        List<String> bodies = numbered(tag, 2 * QUEUES);
        for (String body : bodies) {
            send(message(body, "TAGS", tag));
        }
        return bodies;
    }

    private void awaitRefusal(DefaultMQPushConsumer junior) throws Exception {
        eventually(() -> assertContains(assertThrows(MQBrokerException.class, () -> membersSeenBy(junior)).getMessage(),
            id(senior), id(junior)));
        assertEquals(List.of(id(senior)), membersSeenBy(senior));
    }

    private List<String> membersSeenBy(ClientConfig member) throws Exception {
        return instance(member).getMQClientAPIImpl()
            .getConsumerIdListByGroup(server.brokerAddress(), group, TIMEOUT_MILLIS);
    }

    private static String id(ClientConfig member) {
        return member.buildMQClientId();
    }
}
