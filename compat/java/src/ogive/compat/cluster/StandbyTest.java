package ogive.compat.cluster;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import ogive.compat.harness.Node;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.Inbox;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** A group whose routes also name a follower that producers can send through. */
@OgiveOnly("has no standbyRoute, and its followers refuse sends")
class StandbyTest extends ClusterScenario {
    private static final int QUEUES = 3;

    private List<Node> nodes;
    private Node leader;

    @BeforeEach
    void elect() throws Exception {
        nodes = members("standbyRoute=true");
        leader = startAll(nodes);
        updateTopic(new TopicConfig(topic, QUEUES, QUEUES, 6));
        eventually(() -> assertEquals(2 * QUEUES, producer.fetchPublishMessageQueues(topic).size()));
    }

    @Test
    void producerThatNeverAsksForRoutesAgainOutlivesTheLeader() throws Exception {
        DefaultMQProducer stale = configure(new DefaultMQProducer(unique("stale")));
        stale.setPollNameServerInterval(Integer.MAX_VALUE);
        stale.setSendMsgTimeout(TIMEOUT_MILLIS);
        stale.start();
        closeLater(stale::shutdown);
        Inbox inbox = consume();
        List<String> sent = new ArrayList<>();
        for (String phase : List.of("before", "after")) {
            for (String body : numbered(phase, 4 * QUEUES)) {
                stale.send(message(body));
                sent.add(body);
            }
            if (phase.equals("before")) {
                leader.kill();
                awaitLeader(without(nodes, leader));
            }
        }

        assertEquals(leader.address(), instance(stale).findBrokerAddressInPublish(queue(0).getBrokerName()));
        for (String body : sent) {
            inbox.await(body);
        }
    }

    @Test
    void selectorKeepsEachKeyInOneQueueAndConsumersSeeEachQueueOnce() throws Exception {
        for (int key = 0; key < 4 * QUEUES; key++) {
            SendResult result = producer.send(message("m"), (all, message, id) -> all.get((int) id % all.size()), key);
            assertEquals(List.of(key % QUEUES, key / QUEUES),
                List.of(result.getMessageQueue().getQueueId(), (int) result.getQueueOffset()));
        }
        Set<MessageQueue> readable = instance(admin).getMQAdminImpl().fetchSubscribeMessageQueues(topic);
        assertEquals(Set.of(queue(0), queue(1), queue(2)), readable);
    }
}
