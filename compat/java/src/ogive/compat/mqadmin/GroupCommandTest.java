package ogive.compat.mqadmin;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import ogive.compat.harness.Server;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.junit.jupiter.api.Test;

class GroupCommandTest extends MqadminScenario {
    @Test
    void groupIsCreatedAndDeleted() throws Exception {
        assertContains(server.mqadmin("updateSubGroup -c DefaultCluster -g %s -r 5", group), "success");
        assertRow(server.mqadmin("getConsumerConfig -g %s", group), "retryMaxTimes", "=", 5);

        assertContains(server.mqadmin("deleteSubGroup -c DefaultCluster -g %s -r true", group), "success");
        assertFalse(admin.getAllSubscriptionGroup(server.brokerAddress(), TIMEOUT_MILLIS).getSubscriptionGroupTable()
            .containsKey(group));
    }

    @Test
    @SuppressWarnings("deprecation") // The pull consumer.
    void disabledGroupCannotPull() throws Exception {
        createTopic(1);
        server.mqadmin("updateSubGroup -c DefaultCluster -g %s -s false", group);
        DefaultMQPullConsumer consumer = pullConsumer(group);
        assertEquals(16,
            assertThrows(MQBrokerException.class, () -> consumer.pull(queue(0), "*", 0, 1)).getResponseCode());
    }

    @Test
    void runningMemberIsShown() throws Exception {
        createTopic(1);
        DefaultMQPushConsumer consumer = member();
        consumer.subscribe(topic, "wanted");
        start(consumer);
        awaitQueues(consumer, 1);
        String id = consumer.buildMQClientId();

        String connections = server.mqadmin("consumerConnection -g %s", group);
        assertContains(connections, id, "JAVA", "V5_5_0", "CONSUME_PASSIVELY", "CLUSTERING");
        assertRow(connections, topic, "wanted");
        assertContains(server.mqadmin("consumerStatus -g %s -i %s", group, id), "#Consumer Subscription#",
            "SubExpression: wanted");
    }

    @Test
    void consumerProgressShowsTheLag() throws Exception {
        stopWithBacklog();
        String printed = server.mqadmin("consumerProgress -g %s", group);
        assertRow(printed, topic, Server.BROKER_NAME, 0, 5, 3, 2);
        assertContains(printed, "Diff Total: 2");
    }

    @Test
    void resetToTime() throws Exception {
        stopWithBacklog();
        assertRow(server.mqadmin("resetOffsetByTime -g %s -t %s -s 1", group, topic), Server.BROKER_NAME, 0, 0);
        consume().expect("read0", "read1", "read2", "unread0", "unread1");
    }

    @Test
    void resetToOffset() throws Exception {
        stopWithBacklog();
        assertContains(server.mqadmin("resetOffsetByTime -g %s -t %s -s now -b %s -q 0 -o 2", group, topic,
            server.brokerAddress()), "reset consumer offset to 2");
        consume().expect("read2", "unread0", "unread1");
    }

    @Test
    void skipBacklog() throws Exception {
        stopWithBacklog();
        assertRow(server.mqadmin("skipAccumulatedMessage -g %s -t %s", group, topic), Server.BROKER_NAME, 0, 5);
        send("next");
        consume().expect("next");
    }

    private void stopWithBacklog() throws Exception {
        createTopic(1);
        DefaultMQPushConsumer consumer = member();
        start(consumer).expect(sendAll(numbered("read", 3)));
        consumer.shutdown();
        awaitCommitted(0, 3);
        sendAll(numbered("unread", 2));
    }
}
