package ogive.compat.cluster;

import static ogive.compat.harness.Await.eventually;
import static ogive.compat.harness.Server.BROKER_NAME;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import ogive.compat.cluster.History.OffsetEvent;
import ogive.compat.cluster.History.OffsetStep;
import ogive.compat.cluster.History.Ordered;
import ogive.compat.cluster.History.Place;
import ogive.compat.cluster.History.Pop;
import ogive.compat.cluster.History.Read;
import ogive.compat.cluster.History.Send;
import ogive.compat.cluster.History.Violation;
import ogive.compat.harness.Await;
import ogive.compat.harness.Node;
import ogive.compat.support.Popper;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/**
 * Nodes under load, and the history of it. Beside the clients that follow the routes, each node has a sender and a
 * reader that never leave it, so a deposed leader has every chance to tell a lie.
 */
public abstract class GroupUnderLoad extends ClusterScenario {
    protected static final int QUEUES = 2;
    private static final int ROUTED_SENDERS = 3;
    private static final int PATIENCE_MILLIS = 1000;
    /** The Java client's default, after which a producer sends a message again. */
    private static final int RESEND_MILLIS = 3000;
    private static final Duration SEND_PAUSE = Duration.ofMillis(10);
    private static final Duration READ_PAUSE = Duration.ofMillis(40);

    private interface Route {
        SendResult send(Message message, MessageQueue queue) throws Exception;
    }

    protected final History history = new History();
    /** Those that have clients of their own. */
    protected final List<Node> nodes = new CopyOnWriteArrayList<>();
    Repeater routedSender;

    /** The history knows a queue by its place in this list. */
    private final List<MessageQueue> queues = new CopyOnWriteArrayList<>();
    private final List<MessageQueue> orderedQueues = new ArrayList<>();
    private final AtomicInteger numbers = new AtomicInteger();
    private final List<Repeater> clients = new ArrayList<>();
    private final Map<Node, List<Repeater>> clientsByNode = new HashMap<>();
    /** What the consumer that pops has tried to acknowledge. Every other message must come to it again. */
    private final Set<Read> finished = ConcurrentHashMap.newKeySet();
    private final Map<MessageQueue, Long> lastOffsets = new HashMap<>();
    private Repeater committer;

    /** Starts the nodes as one group, and then the clients. */
    protected void startUnderLoad(List<Node> members) throws Exception {
        members.forEach(node -> node.set("namesrvAddr=" + nameServerAddress(), "mappedFileSizeCommitLog=65536"));
        startAll(peers(members));
        createTopics();
        awaitCaughtUp(members);
        startLoad(members);
    }

    protected void createTopics() {
        eventually(() -> updateTopic(new TopicConfig(orderedTopic(), 1, 1, 6)));
        eventually(() -> createTopic(QUEUES));
    }

    /** Starts the clients, for topics that lie on {@code broker-a}. */
    protected void startLoad(List<Node> members) throws Exception {
        loadShard(BROKER_NAME);
        for (int i = 0; i < ROUTED_SENDERS; i++) {
            routedSender = sender((message, queue) -> producer.send(message, queue, PATIENCE_MILLIS));
        }
        for (Node node : members) {
            loadNode(node);
        }
        committer = repeat(READ_PAUSE, this::readAndCommitOffsets);
        DefaultMQPushConsumer consumer = member();
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            history.deliveries.addAll(reads(context.getMessageQueue().getBrokerName(), messages));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        start(consumer);
        awaitServing();
    }

    /** Spreads the load to a broker name that has the topics. */
    protected void loadShard(String shard) throws Exception {
        for (int id = 0; id < QUEUES; id++) {
            queues.add(new MessageQueue(topic, shard, id));
        }
        orderedQueues.add(new MessageQueue(orderedTopic(), shard, 0));
        closeLater(new Repeater(SEND_PAUSE.multipliedBy(slowdown()), () -> popAndAcknowledge(shard)));
    }

    /** Gives a node clients of its own. */
    protected void loadNode(Node node) throws Exception {
        nodes.add(node);
        Repeater sender = sender((message, queue) -> impatient(address(node, queue)).send(message, queue));
        clientsByNode.put(node, List.of(sender, reader(node), orderedSender(node)));
    }

    /** Ends the clients of a node that is gone for good. */
    protected void forget(Node node) {
        nodes.remove(node);
        for (Repeater client : clientsByNode.remove(node)) {
            client.close();
            clients.remove(client);
        }
    }

    /** Where this node answers for the queue. */
    protected String address(Node node, MessageQueue queue) {
        return node.address();
    }

    /** By how much the clients' pauses are stretched, for a test that runs beside others. */
    protected int slowdown() {
        return 1;
    }

    /** Stops the clients, and fails unless every promise has held. */
    protected void checkHistory() {
        stopLoad();
        eventually(() -> assertTrue(finished.containsAll(stored()), "a message is never popped"));
        Map<Violation, Set<String>> violations = history.check();
        report(violations);
        assertEquals(Set.of(), violations.keySet());
        eventually(() -> assertTrue(new HashSet<>(history.deliveries).containsAll(stored()),
            "the push consumer has not been given every message"));
    }

    private List<Read> stored() {
        return history.copies.get(nodes.get(0).name());
    }

    void awaitServing() {
        routedSender.awaitSuccess();
        committer.awaitSuccess();
    }

    /** Waits until every client is served and this many more sends have begun, so that a fault finds all at work. */
    protected void awaitLoad(int sends) {
        int target = numbers.get() + sends;
        long now = System.nanoTime();
        clients.forEach(client -> client.awaitSuccessAfter(now));
        eventually(() -> assertTrue(numbers.get() >= target));
    }

    /** Waits until every node is in the routes, and holds what the leader holds now. */
    void awaitCaughtUp() {
        awaitCaughtUp(nodes);
    }

    private void awaitCaughtUp(List<Node> members) {
        long end = Await.result(() -> at(awaitLeader(members)).pull(queue(0), 0).getMaxOffset());
        for (Node node : members) {
            eventually(() -> assertTrue(at(node).pull(queue(0), 0).getMaxOffset() >= end, node + " is behind"));
        }
    }

    // Load

    private Repeater repeat(Duration pause, Await.Check step) {
        Repeater client = closeLater(new Repeater(pause.multipliedBy(slowdown()), step));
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
                int id = number % queues.size();
                SendResult result = route.send(message(body), queues.get(id));
                assertEquals(SendStatus.SEND_OK, result.getSendStatus());
                place = place(queues.get(id).getBrokerName(), result.getMessageQueue().getQueueId(),
                    result.getQueueOffset());
            } finally {
                history.sends.add(new Send(body, began, System.nanoTime(), place));
            }
        });
    }

    protected String orderedTopic() {
        return topic + "-ordered";
    }

    /** Sends rising numbers through one node, leader or not. One that fails is sent again through the next node. */
    private Repeater orderedSender(Node first) throws Exception {
        // A client of its own, since one that gives up on any request hangs up on all.
        DefaultMQProducer own = start(new DefaultMQProducer(unique("ordered")));
        MessageQueue queue = orderedQueues.get(orderedQueues.size() - 1);
        int[] turn = {nodes.indexOf(first)};
        int[] number = {0};
        return repeat(READ_PAUSE, () -> {
            Ordered ordered = new Ordered(first.name(), number[0]);
            Node node = nodes.get(turn[0]++ % nodes.size());
            Direct direct = new Direct(instance(own).getMQClientAPIImpl(), address(node, queue), RESEND_MILLIS);
            history.attempt(ordered.body());
            assertEquals(SendStatus.SEND_OK, direct.send(message(ordered.body()), queue).getSendStatus());
            history.orderedSends.add(ordered);
            turn[0]--;
            number[0]++;
        });
    }

    private Repeater reader(Node node) {
        Queue<Read> reads = new ConcurrentLinkedQueue<>();
        history.pulls.put(node.name(), reads);
        Map<MessageQueue, Long> next = new HashMap<>();
        return repeat(READ_PAUSE, () -> {
            for (MessageQueue queue : queues) {
                PullResult result = impatient(address(node, queue)).pull(queue, next.getOrDefault(queue, 0L));
                reads.addAll(reads(queue.getBrokerName(), result.getMsgFoundList()));
                next.put(queue, result.getNextBeginOffset());
            }
        });
    }

    /** Reads before it commits, so that a new leader shows what it inherited. */
    private void readAndCommitOffsets() throws Exception {
        for (MessageQueue queue : queues) {
            int id = queues.indexOf(queue);
            Direct leader = impatient(leaderOf(queue.getBrokerName()));
            history.offsets.add(new OffsetEvent(id, OffsetStep.READ, leader.committed("committer", queue)));
            long offset = Math.min(lastOffsets.getOrDefault(queue, 0L) + 1, leader.pull(queue, 0).getMaxOffset());
            lastOffsets.put(queue, offset);
            OffsetStep outcome = OffsetStep.UNCONFIRMED;
            try {
                leader.commit("committer", queue, offset);
                outcome = OffsetStep.ACKNOWLEDGED;
            } finally {
                history.offsets.add(new OffsetEvent(id, outcome, offset));
            }
        }
    }

    /** Leaves the first delivery of every tenth message unacknowledged. */
    private void popAndAcknowledge(String shard) throws Exception {
        Direct leader = at(leaderOf(shard));
        Popper popper = new Popper(leader.api(), shard, leader.address(), topic, "poppers", PATIENCE_MILLIS);
        long began = System.nanoTime();
        List<MessageExt> batch = popper.pop(popper.request(32, History.INVISIBLE));
        long ended = System.nanoTime();
        List<MessageExt> done =
            batch.stream().filter(each -> each.getReconsumeTimes() > 0 || each.getQueueOffset() % 10 > 0).toList();
        List<Read> acknowledged = List.of();
        try {
            acknowledged = !done.isEmpty() && popper.ackBatch(done) ? reads(shard, done) : List.of();
        } finally {
            for (Read read : reads(shard, batch)) {
                history.pops.add(new Pop(read, began, ended, acknowledged.contains(read)));
            }
            finished.addAll(reads(shard, done));
        }
    }

    private Place place(String shard, int queueId, long offset) {
        return new Place(queues.indexOf(new MessageQueue(topic, shard, queueId)), offset);
    }

    private List<Read> reads(String shard, List<MessageExt> messages) {
        return messages.stream()
            .map(each -> new Read(place(shard, each.getQueueId(), each.getQueueOffset()), body(each))).toList();
    }

    /** Stops the clients, and reads every node's copy once they are all of one length. */
    protected void stopLoad() {
        clients.forEach(Repeater::close);
        eventually(() -> {
            for (Node node : nodes) {
                List<Read> copy = new ArrayList<>();
                for (MessageQueue queue : queues) {
                    copy.addAll(reads(queue.getBrokerName(), at(address(node, queue)).stored(queue)));
                }
                history.copies.put(node.name(), copy);
            }
            assertEquals(1, history.copies.values().stream().map(List::size).distinct().count(), "copies differ");
        });
        for (MessageQueue queue : orderedQueues) {
            history.orderedStored.addAll(Await.result(() ->
                bodies(at(leaderOf(queue.getBrokerName())).stored(queue)).stream().map(Ordered::of).toList()));
        }
    }

    private void report(Map<Violation, Set<String>> violations) {
        StringBuilder text = new StringBuilder();
        long acknowledged = history.acknowledged().count();
        text.append("\nsends: %,d acknowledged, %,d not; %,d stored\n".formatted(acknowledged,
            history.sends.size() - acknowledged, stored().size()));
        text.append("ordered sends: %,d acknowledged; %,d stored\n".formatted(history.orderedSends.size(),
            history.orderedStored.size()));
        text.append("plain, delayed and transactional sends of default producers: %,d; %,d stored\n".formatted(
            history.promises.size(), history.arrivals.size()));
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
