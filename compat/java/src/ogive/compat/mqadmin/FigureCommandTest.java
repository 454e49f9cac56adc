package ogive.compat.mqadmin;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import ogive.compat.harness.Child;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.harness.Server;
import org.apache.rocketmq.common.TopicConfig;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** What operators, the dashboard and the exporter read of a topic with five messages, three of them consumed. */
class FigureCommandTest extends MqadminScenario {
    @BeforeEach
    @SuppressWarnings("deprecation") // The pull consumer.
    void consumeThreeOfFive() throws Exception {
        createTopic(1);
        sendAll(numbered("m", 5));
        assertEquals(3, pullConsumer(group).pull(queue(0), "*", 0, 3).getMsgFoundList().size());
        commit(0, 3);
    }

    @Test
    void brokerConsumeStats() throws Exception {
        assertRow(server.mqadmin("brokerConsumeStats -b %s", server.brokerAddress()), topic, group, Server.BROKER_NAME,
            0, 5, 3, 2);
    }

    @Test
    @OgiveOnly("counts only at its next sample, up to ten minutes later")
    void statsAll() throws Exception {
        String printed = server.mqadmin("statsAll -t %s", topic);
        assertTrue(printed.lines().anyMatch(line -> line.matches(".*\\s2\\s+[0-9.]+\\s+[0-9.]+\\s+5\\s+3\\s*")),
            printed);
        assertEquals(3, admin.viewBrokerStatsData(server.brokerAddress(), "GROUP_GET_NUMS", topic + "@" + group)
            .getStatsHour().getSum());
    }

    @Test
    @OgiveOnly("no longer gives brokerVersion")
    void brokerStatusHasWhatTheExporterNeeds() throws Exception {
        assertRow(server.mqadmin("brokerStatus -b %s", server.brokerAddress()), "brokerVersionDesc", ":", "V5_5_0");
        Map<String, String> figures = admin.fetchBrokerRuntimeStats(server.brokerAddress()).getTable();
        for (String key : List.of("brokerVersion", "bootTimestamp", "earliestMessageTimeStamp",
            "startAcceptSendRequestTimeStamp", "commitLogMaxOffset", "putMessageSizeTotal", "msgPutTotalTodayNow",
            "msgGetTotalTodayNow")) {
            assertTrue(Long.parseLong(figures.get(key)) > 0, key);
        }
        for (String pool : List.of("send", "pull", "query")) {
            for (String figure : List.of("Size", "Capacity", "HeadWaitTimeMills")) {
                assertTrue(Long.parseLong(figures.get(pool + "ThreadPoolQueue" + figure)) >= 0);
            }
        }
        for (String key : List.of("putTps", "getTotalTps", "getFoundTps", "getTransferedTps")) {
            assertTrue(Double.parseDouble(figures.get(key).split(" ")[2]) > 0, key);
        }
        assertTrue(figures.get("commitLogDirCapacity").matches("Total : [0-9.]+ \\w+, Free : [0-9.]+ \\w+\\."));
    }

    @Test
    void topicsGroupsAndClusters() throws Exception {
        assertTrue(admin.queryTopicConsumeByWho(topic).getGroupList().contains(group));
        assertContains(server.mqadmin("topicClusterList -t %s", topic), "DefaultCluster");
        assertContains(server.mqadmin("allocateMQ -t %s -i 192.0.2.7", topic), "192.0.2.7", topic);
        var system = instance(admin).getMQClientAPIImpl().getSystemTopicList(TIMEOUT_MILLIS).getTopicList();
        assertTrue(system.containsAll(List.of("DefaultCluster", Server.BROKER_NAME, "TBW102")), system::toString);
        assertFalse(system.contains(topic));
    }

    @Test
    void producers() throws Exception {
        eventually(() -> admin.examineProducerConnectionInfo(producer.getProducerGroup(), topic));
        String id = producer.buildMQClientId();
        assertContains(server.mqadmin("producerConnection -g %s -t %s", producer.getProducerGroup(), topic), id);
        assertContains(server.mqadmin("producer -b %s", server.brokerAddress()), producer.getProducerGroup(), id);
    }

    @Test
    void messagesArePrinted() throws Exception {
        assertContains(server.mqadmin("printMsg -t %s", topic), "m0", "m4");
        assertContains(server.mqadmin("printMsgByQueue -t %s -a %s -i 0 -p true -d true", topic, Server.BROKER_NAME),
            "m0", "m4");
        assertContains(server.mqadmin("consumeMessage -t %s -c 5", topic), "m0", "m4");
    }

    @Test
    void cloneGroupOffset() throws Exception {
        String copy = unique("copy");
        server.mqadmin("updateSubGroup -c DefaultCluster -g %s", copy);
        // mqadmin finds a group through its retry topic. A member would create that too, but move the offset.
        updateTopic(new TopicConfig("%RETRY%" + group, 1, 1, 6));
        eventually(() -> admin.examineTopicRouteInfo("%RETRY%" + group));
        server.mqadmin("cloneGroupOffset -s %s -d %s -t %s", group, copy, topic);
        assertEquals(3, admin.examineConsumeStats(server.brokerAddress(), copy, topic, TIMEOUT_MILLIS).getOffsetTable()
            .get(queue(0)).getConsumerOffset());
    }

    @Test
    void exports() throws Exception {
        Path folder = Child.newFolder(topic);
        for (String command : List.of("exportMetadata", "exportConfigs", "exportMetrics")) {
            server.mqadmin("%s -c DefaultCluster -f %s", command, folder);
        }
        assertContains(Files.readString(folder.resolve("metadata.json")), topic, group);
        assertContains(Files.readString(folder.resolve("configs.json")), "flushDiskType");
        assertContains(Files.readString(folder.resolve("metrics.json")), "normalInTps", "topicSize");
    }
}
