package ogive.compat.mqadmin;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.lang.reflect.Method;
import java.util.List;
import java.util.stream.IntStream;
import ogive.compat.harness.Implementation;
import ogive.compat.harness.Node;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.harness.Server;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

/** A static topic on {@code broker-a} and {@code broker-b}. */
class StaticTopicTest extends MqadminScenario {
    private static final String LOGICAL_BROKER = "__syslo__global__";

    @Override
    protected void deploy(Method test) throws Exception {
        server = closeLater(Server.start(Implementation.UNDER_TEST, Implementation.UNDER_TEST));
        closeLater(Node.broker(topic, "b", "127.0.0.1"))
            .set("namesrvAddr=" + nameServerAddress(), "brokerName=broker-b").start();
        startClients();
        eventually(() -> assertEquals(2, admin.examineBrokerClusterInfo().getBrokerAddrTable().size()));
    }

    @Test
    void queuesKeepTheirNumbersAsTheTopicGrows() throws Exception {
        growTo(3);
        sendToEach(3, "first");
        growTo(6);
        sendToEach(6, "second");

        for (int id = 0; id < 6; id++) {
            List<String> expected = id < 3 ? List.of("first" + id, "second" + id) : List.of("second" + id);
            assertEquals(expected, bodies(stored(queue(id))));
            assertEquals(expected.size(), admin.maxOffset(queue(id)));
            assertEquals(expected.size(),
                admin.examineTopicStats(topic).getOffsetTable().get(queue(id)).getMaxOffset());
        }
        consume().awaitAll(numbered("second", 6));
        eventually(() -> assertEquals(1,
            admin.examineConsumeStats(group, topic).getOffsetTable().get(queue(5)).getConsumerOffset()));
    }

    @Test
    @OgiveOnly("moves the queues")
    void remappingIsRefused() throws Exception {
        growTo(2);
        assertContains(server.mqadminMayFail("remappingStaticTopic -t %s -b broker-a", topic), "does not remap");
        growTo(3);
        sendToEach(3, "still");
    }

    @Override
    protected MessageQueue queue(int id) {
        return new MessageQueue(topic, LOGICAL_BROKER, id);
    }

    private void growTo(int count) throws Exception {
        server.mqadmin("updateStaticTopic -c DefaultCluster -t %s -qn %d", topic, count);
        List<MessageQueue> queues = IntStream.range(0, count).mapToObj(this::queue).toList();
        eventually(() -> {
            assertEquals(count, admin.examineTopicRouteInfo(topic).getTopicQueueMappingByBroker().values().stream()
                .mapToInt(mapping -> mapping.getCurrIdMap().size()).sum());
            instance(admin).updateTopicRouteInfoFromNameServer(topic);
            assertEquals(queues, producer.fetchPublishMessageQueues(topic));
        });
    }

    private void sendToEach(int count, String prefix) throws Exception {
        for (int id = 0; id < count; id++) {
            SendResult result = producer.send(message(prefix + id), queue(id));
            assertEquals(id, result.getMessageQueue().getQueueId());
        }
    }
}
