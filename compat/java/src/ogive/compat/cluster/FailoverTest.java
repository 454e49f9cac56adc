package ogive.compat.cluster;

import static ogive.compat.harness.Await.eventually;
import static ogive.compat.harness.Server.BROKER_NAME;
import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.stream.Collectors;
import ogive.compat.harness.Await;
import ogive.compat.harness.Node;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.Inbox;
import ogive.compat.support.Verdicts;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** A group of three with automatic failover, and a topic of one queue. */
@OgiveOnly("replicates only messages through DLedger, forwards nothing, and has a fixed list of members")
class FailoverTest extends ClusterScenario {
    private static final int LIST_MEMBERS = 9010;
    private static final int ADD_MEMBER = 9011;
    private static final int REMOVE_MEMBER = 9012;

    public record Member(String name, String address, boolean voter) {
    }

    public record Membership(String leader, List<Member> members) {
    }

    private List<Node> nodes;
    private Node leader;

    @BeforeEach
    void elect() throws Exception {
        nodes = members("brokerId=1", "transactionCheckMax=1000");
        leader = startAll(nodes);
        createTopic(1);
    }

    @Test
    void routesFollowTheLeaderAndTheOldOneRejoins() throws Exception {
        Inbox inbox = consume();
        List<String> sent = new ArrayList<>(sendAll(numbered("before", 5)));
        Node old = killLeader();
        assertEquals(2, at(nameServer).brokers(BROKER_NAME).size());
        sent.addAll(sendAll(numbered("after", 5)));
        inbox.expect(sent);

        awaitCopied(old.start(), sent);
        assertEquals(awaitLeader(nodes).name(), membership(old).leader());
        assertEquals(3, at(nameServer).brokers(BROKER_NAME).size());
    }

    @Test
    void topicsGroupsOffsetsAndLocksSurvive() throws Exception {
        updateTopic(new TopicConfig(topic, 5, 3, 6));
        SubscriptionGroupConfig config = new SubscriptionGroupConfig();
        config.setGroupName(group);
        config.setRetryMaxTimes(7);
        admin.createAndUpdateSubscriptionGroupConfig(leader.address(), config);
        for (String body : numbered("m", 3)) {
            at(leader).send(message(body), queue(0));
        }
        at(leader).commit(group, queue(0), 2);
        assertTrue(at(leader).lock(group, "holder", queue(1)));
        killLeader();

        TopicConfig kept = admin.examineTopicConfig(leader.address(), topic);
        assertEquals(List.of(5, 3), List.of(kept.getReadQueueNums(), kept.getWriteQueueNums()));
        assertEquals(7, admin.examineSubscriptionGroupConfig(leader.address(), group).getRetryMaxTimes());
        assertFalse(at(leader).lock(group, "rival", queue(1)));
        assertTrue(at(leader).lock(group, "holder", queue(1)));
        consume().expect("m2");
    }

    @Test
    void timersSurviveAndFireOnce() throws Exception {
        send(message("fired", "TIMER_DELAY_MS", "100"));
        awaitCopied(leader, List.of("fired"));
        long due = System.currentTimeMillis() + 5000;
        send(message("pending", "TIMER_DELIVER_MS", "" + due));
        killLeader();
        send(message("last", "TIMER_DELIVER_MS", "" + (Math.max(due, System.currentTimeMillis()) + 1000)));

        Inbox inbox = consume();
        inbox.expect("fired", "pending", "last");
        assertNotBefore(due, inbox.await("pending"));
    }

    @Test
    void transactionsSurviveAndAreDecidedOnce() throws Exception {
        Map<String, LocalTransactionState> onCheck = new ConcurrentHashMap<>();
        TransactionMQProducer sender = new TransactionMQProducer(unique("senders"));
        sender.setTransactionListener(new Verdicts(message -> onCheck.getOrDefault(body(message), UNKNOW)));
        start(sender).sendMessageInTransaction(message("rolled back"), ROLLBACK_MESSAGE);
        sender.sendMessageInTransaction(message("committed"), COMMIT_MESSAGE);
        sender.sendMessageInTransaction(message("undecided"), UNKNOW);
        awaitCopied(leader, List.of("committed"));
        killLeader();

        // A new leader that had forgotten a verdict would ask for it, and deliver that message.
        List.of("rolled back", "committed", "undecided").forEach(body -> onCheck.put(body, COMMIT_MESSAGE));
        Inbox inbox = consume();
        inbox.await("undecided");
        send("last");
        inbox.expect("committed", "undecided", "last");
    }

    @Test
    void deduplicationWindowSurvives() throws Exception {
        TopicConfig config = new TopicConfig(topic, 1, 1, 6);
        config.setAttributes(Map.of("+dedup.window", "10m"));
        updateTopic(config);
        send("first");
        Message message = message("once");
        send(message);
        killLeader();

        assertEquals(1, send(message).getQueueOffset());
        assertEquals(List.of("first", "once"), bodies(at(leader).stored(queue(0))));
    }

    @Test
    void followerForwardsWritesAndServesReads() throws Exception {
        Node follower = without(nodes, leader).get(0);
        admin.createAndUpdateTopicConfig(follower.address(), new TopicConfig(topic, 2, 2, 6));
        send("routed");
        SendResult forwarded = at(follower).send(message("forwarded"), queue(0));
        at(follower).commit(group, queue(0), 1);
        assertTrue(at(follower).lock(group, "holder", queue(0)));

        assertEquals(SendStatus.SEND_OK, forwarded.getSendStatus());
        assertEquals(bodies(at(leader).stored(queue(0))).indexOf("forwarded"), forwarded.getQueueOffset());
        assertEquals(2, admin.examineTopicConfig(leader.address(), topic).getWriteQueueNums());
        assertEquals(1, at(leader).committed(group, queue(0)));
        assertFalse(at(leader).lock(group, "rival", queue(0)));

        awaitCopied(follower, List.of("forwarded"));
        without(nodes, follower).forEach(Node::kill);
        assertTrue(bodies(at(follower).stored(queue(0))).contains("forwarded"));
    }

    @Test
    void leaderWithoutMajorityAcknowledgesAndShowsNothing() throws Exception {
        send("agreed");
        without(nodes, leader).forEach(Node::kill);

        Direct impatient = new Direct(at(leader).api(), leader.address(), 2000);
        assertThrows(Throwable.class,
            () -> assertEquals(SendStatus.SEND_OK, impatient.send(message("alone"), queue(0)).getSendStatus()));
        assertEquals(List.of("agreed"), bodies(Await.result(() -> at(leader).stored(queue(0)))));
    }

    @Test
    void stoppedLeaderHandsOverFirst() throws Exception {
        List<String> sent = sendAll(numbered("m", 5));
        leader.process().stopAtOnce();

        // No waiting: the successor is known by the time that the old leader has ended.
        List<Node> rest = without(nodes, leader);
        List<String> named = List.of("" + membership(rest.get(0)).leader(), "" + membership(rest.get(1)).leader());
        assertTrue(rest.stream().anyMatch(node -> named.contains(node.name())), "the others name " + named);
        assertEquals(0, leader.process().awaitExit());
        assertEquals(sent, bodies(at(awaitLeader(rest)).stored(queue(0))));
    }

    @Test
    void nodesAreAddedReplacedAndRemovedWhileServing() throws Exception {
        Queue<String> acknowledged = new ConcurrentLinkedQueue<>();
        Repeater sender = keepSending(acknowledged);
        Node dead = without(nodes, leader).get(0);
        dead.wipe();
        Node replacement = add("n3", without(nodes, dead));
        remove(dead);
        Node added = add("n4", nodes);
        sender.awaitSuccess();
        sender.assertNoFailure();

        Node removed = leader;
        remove(removed);
        leader = awaitLeader(nodes);
        removed.kill();

        // The newcomers alone are a majority of what is left.
        without(without(nodes, replacement), added).forEach(Node::kill);
        awaitLeader(List.of(replacement, added));
        sender.awaitSuccess();
        sender.close();
        awaitCopied(replacement, acknowledged);
        awaitCopied(added, acknowledged);
    }

    /** Returns the old leader, once the producer knows the new one. */
    private Node killLeader() {
        Node old = leader;
        old.kill();
        leader = awaitLeader(without(nodes, old));
        awaitProducerKnows(leader);
        return old;
    }

    /** Starts a node and adds it through a follower. */
    private Node add(String name, List<Node> living) throws Exception {
        Node node = member(name);
        nodes = new ArrayList<>(nodes);
        nodes.add(node);
        peers(nodes);
        node.start();
        Node asked = without(without(living, leader), node).get(0);
        at(asked).call(ADD_MEMBER, Map.of("name", name, "address", node.replicationAddress()));
        awaitVoters();
        return node;
    }

    private void remove(Node node) throws Exception {
        nodes = without(nodes, node);
        at(leader).call(REMOVE_MEMBER, Map.of("name", node.name()));
        awaitVoters();
    }

    private void awaitVoters() {
        Set<Member> expected = nodes.stream().map(node -> new Member(node.name(), node.replicationAddress(), true))
            .collect(Collectors.toSet());
        eventually(() -> assertEquals(expected, Set.copyOf(membership(nodes.get(nodes.size() - 1)).members())));
    }

    private Membership membership(Node asked) throws Exception {
        return RemotingSerializable.decode(at(asked).call(LIST_MEMBERS, Map.of()).getBody(), Membership.class);
    }
}
