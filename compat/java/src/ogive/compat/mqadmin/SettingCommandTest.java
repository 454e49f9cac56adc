package ogive.compat.mqadmin;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import ogive.compat.harness.Child;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.harness.Server;
import ogive.compat.support.OwnServer;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.junit.jupiter.api.Test;

class SettingCommandTest extends MqadminScenario {
    @Test
    @OwnServer
    void updateBrokerConfigCountsAtOnce() throws Exception {
        createTopic(1);
        server.mqadmin("updateBrokerConfig -b %s -k maxMessageSize -v 100", server.brokerAddress());
        assertEquals("100", admin.getBrokerConfig(server.brokerAddress()).getProperty("maxMessageSize"));
        assertEquals(13, assertThrows(MQBrokerException.class, () -> send("x".repeat(101))).getResponseCode());

        server.mqadmin("updateBrokerConfig -b %s -k brokerPermission -v 4", server.brokerAddress());
        awaitPermission(4);
    }

    @Test
    @OgiveOnly("takes a key that it does not know")
    void pathsAndUnknownKeysAreRefused() throws Exception {
        String update = "updateBrokerConfig -b " + server.brokerAddress() + " -k %s -v %s";
        assertContains(server.mqadminMayFail(update, "storePathRootDir", "/elsewhere"), "only with a restart");
        assertContains(server.mqadminMayFail(update, "noSuchKey", 1), "is no setting");
    }

    @Test
    @OwnServer
    void writePermissionIsWipedAndAdded() throws Exception {
        createTopic(1);
        assertContains(server.mqadmin("wipeWritePerm -b %s", Server.BROKER_NAME), "OK");
        awaitPermission(4);
        assertContains(server.mqadmin("addWritePerm -b %s", Server.BROKER_NAME), "OK");
        awaitPermission(6);
    }

    @Test
    @OwnServer
    void nameServerValuesAndSettings() throws Exception {
        createTopic(1);
        server.mqadmin("updateOrderConf -t %s -m put -v broker-a:1", topic);
        server.mqadmin("updateNamesrvConfig -k orderMessageEnable -v true");
        assertRow(server.mqadmin("getNamesrvConfig"), "orderMessageEnable", "=", true);
        assertEquals("broker-a:1", admin.examineTopicRouteInfo(topic).getOrderTopicConf());

        server.mqadmin("updateKvConfig -s space -k key -v value");
        assertEquals("value", admin.getKVConfig("space", "key"));
        server.mqadmin("deleteKvConfig -s space -k key");
        assertEquals(List.of(), List.copyOf(admin.getKVListByNamespace("space").getTable().keySet()));
    }

    @Test
    void listsCreateTopicsAndGroups() throws Exception {
        Path topics = Files.writeString(Child.newFolder(topic).resolve("topics.json"),
            "[{\"topicName\":\"%s\",\"readQueueNums\":3,\"writeQueueNums\":3,\"perm\":6}]".formatted(topic));
        server.mqadmin("updateTopicList -c DefaultCluster -f %s", topics);
        assertEquals(3, admin.examineTopicConfig(server.brokerAddress(), topic).getReadQueueNums());

        Path groups = Files.writeString(topics.resolveSibling("groups.json"),
            "[{\"groupName\":\"%s\",\"retryMaxTimes\":4}]".formatted(group));
        server.mqadmin("updateSubGroupList -c DefaultCluster -f %s", groups);
        assertEquals(4, admin.examineSubscriptionGroupConfig(server.brokerAddress(), group).getRetryMaxTimes());
    }

    @Test
    void statusAndCleaning() throws Exception {
        assertRow(server.mqadmin("haStatus -b %s", server.brokerAddress()), "#SlaveNum", 0);
        for (String command : List.of("cleanExpiredCQ", "cleanUnusedTopic", "deleteExpiredCommitLog")) {
            assertContains(server.mqadmin("%s -b %s", command, server.brokerAddress()), "success");
        }
    }

    @Test
    @OgiveOnly("has consume queues to show")
    void apachesInternalsAreNotSupported() throws Exception {
        createTopic(1);
        assertContains(server.mqadminMayFail("queryCq -t %s -q 0 -i 0", topic), "not supported");
    }

    private void awaitPermission(int permission) {
        eventually(() -> assertEquals(permission, admin.examineTopicRouteInfo(topic).getQueueDatas().get(0).getPerm()));
    }
}
