package ogive.compat.joined;

import static java.nio.charset.StandardCharsets.UTF_8;
import static ogive.compat.harness.Await.eventually;
import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.io.IOException;
import java.lang.reflect.Method;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import ogive.compat.harness.Mqadmin;
import ogive.compat.harness.Node;
import ogive.compat.mqadmin.MqadminScenario;
import ogive.compat.support.Inbox;
import ogive.compat.support.JoinedCluster;
import ogive.compat.support.Verdicts;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.ResourceLock;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Apache's tools and clients see an ordinary cluster, whichever node they reach. The tests share three nodes. */
@ResourceLock(JoinedScenario.PROCESSORS)
class OrdinaryTest extends MqadminScenario {
    private static final List<String> SHARDS = List.of("shard-1", "shard-2", "shard-3");
    private static JoinedCluster cluster;

    /** Has a client reach every shard through one node, as a balancer might, by changing the routes that it gets. */
    private record Through(Node node) implements RPCHook {
        @Override
        public void doBeforeRequest(String address, RemotingCommand request) {
        }

        @Override
        public void doAfterResponse(String address, RemotingCommand request, RemotingCommand response) {
            if (request.getCode() == RequestCode.GET_ROUTEINFO_BY_TOPIC && response.getBody() != null) {
                String route = new String(response.getBody(), UTF_8);
                response.setBody(route.replaceAll("127\\.[\\d.]+:", node.host() + ":").getBytes(UTF_8));
            }
        }
    }

    @BeforeAll
    static void startCluster() throws IOException {
        cluster = new JoinedCluster("ordinary");
        cluster.start();
    }

    @AfterAll
    static void stopCluster() {
        cluster.close();
    }

    @Override
    protected void deploy(Method test) {
    }

    @Override
    protected String nameServerAddress() {
        return cluster.nameServerAddress();
    }

    @Test
    void mqadminSeesShardsAsBrokers() throws Exception {
        List<Node> nodes = cluster.nodes();
        String brokers = mqadmin(nodes.get(0), "clusterList");
        String created = mqadmin(nodes.get(0), "updateTopic -c DefaultCluster -t %s -r 3 -w 2", topic);
        for (String shard : SHARDS) {
            assertRow(brokers, "DefaultCluster", shard, 0, address(cluster.leader(shard), shard), "V5_5_0");
            assertContains(created, "create topic to " + address(cluster.leader(shard), shard) + " success");
        }
        for (Node node : nodes) {
            String route = mqadmin(node, "topicRoute -t %s", topic).replaceAll("\\s", "");
            assertContains(route, "\"readQueueNums\":3", "\"writeQueueNums\":2");
            SHARDS.forEach(shard -> assertContains(route, address(cluster.leader(shard), shard)));
        }

        assertContains(mqadmin(nodes.get(1), "deleteTopic -c DefaultCluster -t %s", topic), "NameServer success");
        for (Node node : nodes) {
            assertFalse(mqadmin(node, "topicList").lines().toList().contains(topic), node + " still has the topic");
        }
    }

    @Test
    void mqadminDefinesThroughNodeThatDoesNotLead() throws Exception {
        String shard = SHARDS.get(1);
        Node follower = cluster.followers(shard).get(0);
        assertContains(mqadmin(follower, "updateTopic -b %s -t %s", address(follower, shard), topic), "success");
        assertContains(mqadmin(cluster.leader(shard), "topicRoute -t %s", topic), shard);

        assertContains(mqadmin(follower, "updateSubGroup -b %s -g %s -r 5", address(follower, shard), group),
            "success");
        assertRetriesOnEveryShard(5);
        assertContains(mqadmin(follower, "updateSubGroup -c DefaultCluster -g %s -r 7", group), "success");
        assertRetriesOnEveryShard(7);
    }

    @Test
    void mqadminSeesMemberAndItsProgressThroughEveryNode() throws Exception {
        cluster.putTopic(topic, SHARDS.size(), 1);
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer consumer = consume(new Through(cluster.nodes().get(0)), inbox);
        DefaultMQProducer sender = startUnchanged(new DefaultMQProducer(unique("sender")));
        eventually(() -> sender.fetchPublishMessageQueues(topic));
        for (String shard : SHARDS) {
            sender.send(message(shard), JoinedScenario.BY_SHARD, shard);
        }
        inbox.awaitAll(SHARDS);

        for (Node node : cluster.nodes()) {
            assertContains(mqadmin(node, "consumerConnection -g %s", group), consumer.buildMQClientId());
            assertContains(mqadmin(node, "consumerConnection -g %s -b %s", group, address(node, SHARDS.get(0))),
                consumer.buildMQClientId(), "CONSUME_PASSIVELY");
        }
        consumer.shutdown();
        eventually(() -> {
            String progress = mqadmin(cluster.nodes().get(2), "consumerProgress -g %s", group);
            SHARDS.forEach(shard -> assertRow(progress, topic, shard, 0, 1, 1, 0));
        });
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void requestGetsItsReply(boolean avoidsLeader) throws Exception {
        List<Node> followers = cluster.followers(cluster.putTopic(topic, 1, 1).get(0));
        RPCHook asking = avoidsLeader ? new Through(followers.get(0)) : null;
        RPCHook answering = avoidsLeader ? new Through(followers.get(1)) : null;
        DefaultMQProducer replier = startUnchanged(new DefaultMQProducer(unique("replier"), answering));
        consume(answering, new Inbox(request -> assertDoesNotThrow(() -> replier.send(
            MessageUtil.createReplyMessage(request.message(), ("re: " + request.body()).getBytes(UTF_8))))
            .getSendStatus() == SendStatus.SEND_OK));
        DefaultMQProducer requester = startUnchanged(new DefaultMQProducer(unique("requester"), asking));

        // A reply finds the requester only after its first heartbeat.
        eventually(() -> requester.request(message("anyone there?"), 5000));
        // The replier takes the shards in turn.
        for (String question : numbered("question", 2 * SHARDS.size())) {
            assertEquals("re: " + question, body(requester.request(message(question), TIMEOUT_MILLIS)));
        }
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void undecidedTransactionIsChecked(boolean avoidsLeader) throws Exception {
        Node follower = cluster.followers(cluster.putTopic(topic, 1, 1).get(0)).get(0);
        Set<String> checked = ConcurrentHashMap.newKeySet();
        TransactionMQProducer sender =
            new TransactionMQProducer(unique("sender"), avoidsLeader ? new Through(follower) : null);
        sender.setTransactionListener(new Verdicts(message -> {
            checked.add(body(message));
            return body(message).equals("committed") ? COMMIT_MESSAGE : ROLLBACK_MESSAGE;
        }));
        startUnchanged(sender);
        Inbox inbox = new Inbox();
        consume(null, inbox);
        sender.sendMessageInTransaction(message("rolled back"), UNKNOW);
        eventually(() -> assertEquals(Set.of("rolled back"), checked));
        sender.sendMessageInTransaction(message("committed"), UNKNOW);
        inbox.expect("committed");
    }

    private DefaultMQPushConsumer consume(RPCHook way, Inbox inbox) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group, way);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener(inbox);
        startUnchanged(consumer);
        return consumer;
    }

    private void assertRetriesOnEveryShard(int times) throws IOException {
        String printed = mqadmin(cluster.nodes().get(0), "getConsumerConfig -g %s", group);
        assertEquals(SHARDS.size(), printed.lines().filter(line -> line.matches("retryMaxTimes\\s*=\\s*" + times
            + "\\s*")).count(), printed);
    }

    private static String address(Node node, String shard) {
        return node.host() + ":" + cluster.port(shard);
    }

    /** Runs mqadmin with this node as its name server. */
    private static String mqadmin(Node node, String format, Object... values) throws IOException {
        String printed = Mqadmin.run(JoinedCluster.nameServerAddress(node), "", format.formatted(values));
        assertFalse(printed.contains("\tat "), printed);
        return printed;
    }
}
