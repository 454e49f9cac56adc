package ogive.compat.cluster;

import static ogive.compat.harness.Await.eventually;
import static ogive.compat.harness.Server.BROKER_NAME;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.time.LocalTime;
import java.util.ArrayList;
import java.util.Collections;
import java.util.EnumMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import ogive.compat.cluster.History.OffsetEvent;
import ogive.compat.cluster.History.OffsetStep;
import ogive.compat.cluster.History.Place;
import ogive.compat.cluster.History.Pop;
import ogive.compat.cluster.History.Read;
import ogive.compat.cluster.History.Send;
import ogive.compat.cluster.History.Violation;
import ogive.compat.harness.Await;
import ogive.compat.harness.Child;
import ogive.compat.harness.Network;
import ogive.compat.harness.Node;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.Popper;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.parallel.Isolated;

/**
 * Three nodes under load, each in a network namespace of its own. Beside the clients that follow the routes, each node
 * has a sender and a reader that never leave it, so a deposed leader has every chance to tell a lie.
 */
@OgiveOnly("keeps offsets out of DLedger, so they move back with each change of leader")
@Isolated("a Java client cannot be made while network interfaces come and go")
class FaultTest extends ClusterScenario {
    private static final int QUEUES = 2;
    private static final int ROUTED_SENDERS = 3;
    private static final int PATIENCE_MILLIS = 1000;
    private static final Duration SEND_PAUSE = Duration.ofMillis(10);
    private static final Duration READ_PAUSE = Duration.ofMillis(40);

    private enum Fault {
        LEADER_KILLED, LEADER_FROZEN, LEADER_CUT_OFF, LEADER_UNHEARD, LEADER_DEAF, LEADER_CANNOT_CALL, ALL_KILLED,
        FOLLOWER_WIPED
    }

    private interface Route {
        SendResult send(Message message, MessageQueue queue) throws Exception;
    }

    private final History history = new History();
    private final AtomicInteger numbers = new AtomicInteger();
    private final List<Repeater> clients = new ArrayList<>();
    /** What the consumer that pops has tried to acknowledge. Every other message must come to it again. */
    private final Set<Read> finished = ConcurrentHashMap.newKeySet();
    private Repeater routedSender;
    private Repeater committer;
    private long lastOffset;
    private Network network;
    private List<Node> nodes;

    @Override
    String nameServerHost() {
        return Network.ROUTER;
    }

    @BeforeEach
    void startUnderLoad() throws Exception {
        network = closeLater(new Network());
        nodes = new ArrayList<>();
        for (String name : List.of("n0", "n1", "n2")) {
            nodes.add(closeLater(network.broker(topic, name))
                .set("namesrvAddr=" + nameServerAddress(), "mappedFileSizeCommitLog=65536"));
        }
        startAll(peers(nodes));
        eventually(() -> createTopic(QUEUES));
        awaitCaughtUp();

        for (int i = 0; i < ROUTED_SENDERS; i++) {
            routedSender = sender((message, queue) -> producer.send(message, queue, PATIENCE_MILLIS));
        }
        for (Node node : nodes) {
            sender(impatient(node.address())::send);
            reader(node);
        }
        committer = repeat(READ_PAUSE, this::readAndCommitOffsets);
        DefaultMQPushConsumer consumer = member();
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            history.deliveries.addAll(reads(messages));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        start(consumer);
        closeLater(new Repeater(SEND_PAUSE, this::popAndAcknowledge));
        awaitServing();
    }

    /** Each kind of fault once, or as many as the variable FAULTS says, in an order that SEED decides. */
    @Test
    @Timeout(value = 1, unit = TimeUnit.DAYS)
    void promisesHoldThroughFaults() throws Exception {
        int count = Integer.parseInt(System.getenv().getOrDefault("FAULTS", "" + Fault.values().length));
        long seed = Long.parseLong(System.getenv().getOrDefault("SEED", "1"));
        Random random = new Random(seed);
        List<Fault> deck = new ArrayList<>(List.of(Fault.values()));
        Map<Fault, List<Double>> seconds = new EnumMap<>(Fault.class);
        for (int i = 0; i < count; i++) {
            if (i % deck.size() == 0) {
                Collections.shuffle(deck, random);
            }
            Fault fault = deck.get(i % deck.size());
            awaitLoad(random.nextInt(300));
            Node leader = awaitLeader(nodes);
            System.out.printf("%s fault %d: %s while %s leads%n", LocalTime.now(), i + 1, fault, leader.name());
            long began = System.nanoTime();
            inflict(fault, leader, random);
            routedSender.awaitSuccess();
            seconds.computeIfAbsent(fault, absent -> new ArrayList<>()).add((System.nanoTime() - began) / 1e9);
            awaitServing();
            mend(fault, leader);
            awaitCaughtUp();
        }
        stopLoad();
        eventually(() -> assertTrue(finished.containsAll(history.copies.get("n0")), "a message is never popped"));

        Map<Violation, Set<String>> violations = history.check();
        report(seed, seconds, violations);
        assertEquals(Set.of(), violations.keySet());
        eventually(() -> assertTrue(new HashSet<>(history.deliveries).containsAll(history.copies.get("n0")),
            "the push consumer has not been given every message"));
    }

    @Test
    void checkerCatchesGroupRestoredFromOldBackup() throws Exception {
        nodes.forEach(Node::kill);
        for (Node node : nodes) {
            Child.run("cp", "-R", node.store().toString(), node.store() + ".old");
        }
        startAll(nodes);
        awaitLoad(100);

        nodes.forEach(Node::kill);
        for (Node node : nodes) {
            node.wipe();
            Child.run("mv", node.store() + ".old", node.store().toString());
        }
        startAll(nodes);
        awaitServing();
        stopLoad();

        Set<Violation> found = history.check().keySet();
        assertTrue(found.containsAll(Set.of(Violation.LOST, Violation.OFFSET_MOVED_BACK)), "found only " + found);
    }

    // Faults

    /** Returns once the group has a leader that the fault does not touch. */
    private void inflict(Fault fault, Node leader, Random random) throws Exception {
        List<Node> followers = without(nodes, leader);
        switch (fault) {
            case LEADER_KILLED -> leader.kill();
            case LEADER_FROZEN -> leader.freeze();
            case ALL_KILLED -> {
                Child.run("sh", "-c", "kill -s KILL %d %d %d".formatted(
                    nodes.stream().map(node -> node.process().pid()).toArray()));
                nodes.forEach(Node::kill);
                startAll(nodes);
                return;
            }
            case FOLLOWER_WIPED -> {
                Node follower = followers.get(random.nextInt(followers.size()));
                follower.wipe();
                follower.start();
                return;
            }
            default -> {
                for (Node follower : followers) {
                    cut(fault, leader, follower);
                }
            }
        }
        awaitLeader(followers);
    }

    private void cut(Fault fault, Node leader, Node follower) throws Exception {
        if (fault == Fault.LEADER_CUT_OFF || fault == Fault.LEADER_UNHEARD) {
            network.dropPackets(leader, follower);
        }
        if (fault == Fault.LEADER_CUT_OFF || fault == Fault.LEADER_DEAF) {
            network.dropPackets(follower, leader);
        }
        if (fault == Fault.LEADER_CANNOT_CALL) {
            network.dropCalls(leader, follower);
        }
    }

    private void mend(Fault fault, Node victim) throws Exception {
        switch (fault) {
            case LEADER_KILLED -> victim.start();
            case LEADER_FROZEN -> victim.thaw();
            default -> network.heal();
        }
    }

    private void awaitServing() {
        routedSender.awaitSuccess();
        committer.awaitSuccess();
    }

    /** Waits until every client is served and this many more sends have begun, so that a fault finds all at work. */
    private void awaitLoad(int sends) {
        int target = numbers.get() + sends;
        long now = System.nanoTime();
        clients.forEach(client -> client.awaitSuccessAfter(now));
        eventually(() -> assertTrue(numbers.get() >= target));
    }

    /** Waits until every node is in the routes, and holds what the leader holds now. */
    private void awaitCaughtUp() {
        long end = Await.result(() -> at(awaitLeader(nodes)).pull(queue(0), 0).getMaxOffset());
        for (Node node : nodes) {
            eventually(() -> assertTrue(at(node).pull(queue(0), 0).getMaxOffset() >= end, node + " is behind"));
        }
    }

    // Load

    private Repeater repeat(Duration pause, Await.Check step) {
        Repeater client = closeLater(new Repeater(pause, step));
        clients.add(client);
        return client;
    }

    private Direct impatient(String address) {
        return new Direct(at(address).api(), address, PATIENCE_MILLIS);
    }

    private Repeater sender(Route route) {
        return repeat(SEND_PAUSE, () -> {
            int number = numbers.incrementAndGet();
            String body = "m" + number;
            long began = System.nanoTime();
            Place place = null;
            try {
                SendResult result = route.send(message(body), queue(number % QUEUES));
                assertEquals(SendStatus.SEND_OK, result.getSendStatus());
                place = new Place(result.getMessageQueue().getQueueId(), result.getQueueOffset());
            } finally {
                history.sends.add(new Send(body, began, System.nanoTime(), place));
            }
        });
    }

    private void reader(Node node) {
        Queue<Read> reads = new ConcurrentLinkedQueue<>();
        history.pulls.put(node.name(), reads);
        long[] next = new long[QUEUES];
        repeat(READ_PAUSE, () -> {
            for (int id = 0; id < QUEUES; id++) {
                PullResult result = impatient(node.address()).pull(queue(id), next[id]);
                reads.addAll(reads(result.getMsgFoundList()));
                next[id] = result.getNextBeginOffset();
            }
        });
    }

    /** Reads before it commits, so that a new leader shows what it inherited. */
    private void readAndCommitOffsets() throws Exception {
        Direct leader = impatient(at(nameServer).brokers(BROKER_NAME).get(Direct.MASTER));
        for (int id = 0; id < QUEUES; id++) {
            history.offsets.add(new OffsetEvent(id, OffsetStep.READ, leader.committed("committer", queue(id))));
            long offset = ++lastOffset;
            OffsetStep outcome = OffsetStep.UNCONFIRMED;
            try {
                leader.commit("committer", queue(id), offset);
                outcome = OffsetStep.ACKNOWLEDGED;
            } finally {
                history.offsets.add(new OffsetEvent(id, outcome, offset));
            }
        }
    }

    /** Leaves the first delivery of every tenth message unacknowledged. */
    private void popAndAcknowledge() throws Exception {
        Direct leader = at(at(nameServer).brokers(BROKER_NAME).get(Direct.MASTER));
        Popper popper = new Popper(leader.api(), leader.address(), topic, "poppers", PATIENCE_MILLIS);
        long began = System.nanoTime();
        List<MessageExt> batch = popper.pop(popper.request(32, History.INVISIBLE));
        long ended = System.nanoTime();
        List<MessageExt> done =
            batch.stream().filter(each -> each.getReconsumeTimes() > 0 || each.getQueueOffset() % 10 > 0).toList();
        List<Read> acknowledged = List.of();
        try {
            acknowledged = !done.isEmpty() && popper.ackBatch(done) ? reads(done) : List.of();
        } finally {
            for (Read read : reads(batch)) {
                history.pops.add(new Pop(read, began, ended, acknowledged.contains(read)));
            }
            finished.addAll(reads(done));
        }
    }

    private static List<Read> reads(List<MessageExt> messages) {
        return messages.stream().map(each -> new Read(new Place(each.getQueueId(), each.getQueueOffset()), body(each)))
            .toList();
    }

    /** Stops the clients, and reads every node's copy once they are all of one length. */
    private void stopLoad() {
        clients.forEach(Repeater::close);
        eventually(() -> {
            for (Node node : nodes) {
                List<Read> copy = new ArrayList<>();
                for (int id = 0; id < QUEUES; id++) {
                    copy.addAll(reads(at(node).stored(queue(id))));
                }
                history.copies.put(node.name(), copy);
            }
            assertEquals(1, history.copies.values().stream().map(List::size).distinct().count(), "copies differ");
        });
    }

    private void report(long seed, Map<Fault, List<Double>> seconds, Map<Violation, Set<String>> violations) {
        StringBuilder text = new StringBuilder("\nSeed " + seed + "\n\n");
        text.append("| fault | times | seconds until a send succeeds, median | longest |\n|---|--:|--:|--:|\n");
        seconds.forEach((fault, all) -> {
            Collections.sort(all);
            text.append("| %s | %d | %.1f | %.1f |\n".formatted(fault, all.size(), all.get(all.size() / 2),
                all.get(all.size() - 1)));
        });
        long acknowledged = history.acknowledged().count();
        text.append("\nsends: %,d acknowledged, %,d not; %,d stored\n".formatted(acknowledged,
            history.sends.size() - acknowledged, history.copies.get("n0").size()));
        text.append("reads: %,d by pull, %,d by push, %,d by pop\n".formatted(
            history.pulls.values().stream().mapToInt(Queue::size).sum(), history.deliveries.size(),
            history.pops.size()));
        text.append("offset commits: %,d acknowledged, %,d not\n".formatted(commits(OffsetStep.ACKNOWLEDGED),
            commits(OffsetStep.UNCONFIRMED)));
        for (Violation kind : Violation.values()) {
            Set<String> cases = violations.getOrDefault(kind, Set.of());
            text.append("%s: %d\n".formatted(kind, cases.size()));
            cases.stream().limit(10).forEach(evidence -> text.append("  ").append(evidence).append('\n'));
        }
        System.out.println(text);
    }

    private long commits(OffsetStep outcome) {
        return history.offsets.stream().filter(event -> event.step() == outcome).count();
    }
}
