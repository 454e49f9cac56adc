package ogive.compat.mqadmin;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.harness.Server;
import ogive.compat.support.OwnServer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.junit.jupiter.api.Test;

class TopicCommandTest extends MqadminScenario {
    @Test
    void createdTopicIsListedAndRouted() throws Exception {
        assertContains(server.mqadmin("updateTopic -c DefaultCluster -t %s -r 3 -w 2", topic),
            "create topic to " + server.brokerAddress() + " success");
        assertRow(server.mqadmin("topicList"), topic);
        assertContains(server.mqadmin("topicRoute -t %s", topic).replaceAll("\\s", ""),
            "\"readQueueNums\":3", "\"writeQueueNums\":2", "\"perm\":6", server.brokerAddress());
    }

    @Test
    void systemTopicCannotBeChanged() throws Exception {
        assertContains(server.mqadminMayFail("updateTopic -c DefaultCluster -t SCHEDULE_TOPIC_XXXX"), "CODE: 29");
    }

    @Test
    void topicStatusShowsEachQueuesOffsets() throws Exception {
        createTopic(2);
        producer.send(List.of(message("a"), message("b")), queue(1));
        String printed = server.mqadmin("topicStatus -t %s", topic);
        assertRow(printed, Server.BROKER_NAME, 0, 0, 0);
        assertRow(printed, Server.BROKER_NAME, 1, 0, 2);
    }

    @Test
    void updateTopicPerm() throws Exception {
        createTopic(1);
        assertContains(server.mqadmin("updateTopicPerm -c DefaultCluster -t %s -p 4", topic), "from 6 to 4");
        eventually(() -> assertEquals(4, admin.examineTopicRouteInfo(topic).getQueueDatas().get(0).getPerm()));
    }

    @Test
    void deletedTopicStartsAgainEmpty() throws Exception {
        deleteAndCreateAgain();
        assertEquals(List.of("new"), bodies(stored(queue(0))));
    }

    @Test
    @OgiveOnly("still finds a deleted topic's messages by key")
    @OwnServer
    void deletedMessagesStayGoneAfterCrash() throws Exception {
        deleteAndCreateAgain();
        crash();
        assertEquals(List.of("new"), bodies(stored(queue(0))));
        assertThrows(MQClientException.class, () -> admin.queryMessage(topic, "old", 32, 0, Long.MAX_VALUE));
    }

    private void deleteAndCreateAgain() throws Exception {
        createTopic(1);
        producer.send(List.of(message("old", "KEYS", "old"), message("older")));
        assertContains(server.mqadmin("deleteTopic -c DefaultCluster -t %s", topic), "from NameServer success");
        assertThrows(MQClientException.class, () -> admin.examineTopicRouteInfo(topic));

        createTopic(1);
        assertEquals(0, send("new").getQueueOffset());
    }
}
