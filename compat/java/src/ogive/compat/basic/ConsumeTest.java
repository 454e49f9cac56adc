package ogive.compat.basic;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import ogive.compat.support.Inbox;
import ogive.compat.support.Inbox.Delivery;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PullCallback;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.junit.jupiter.api.Test;

@SuppressWarnings("deprecation") // The pull consumer.
class ConsumeTest extends Scenario {
    @Test
    void pushConsumerGetsTheBacklogAndWhatFollows() throws Exception {
        createTopic(4);
        List<String> backlog = sendAll(numbered("old", 200));
        Inbox inbox = consume();
        inbox.awaitAll(backlog);
        inbox.awaitAll(sendAll(numbered("new", 20)));
        assertEquals(220, inbox.bodies().size());
    }

    @Test
    void pullReportsWhereTheQueueStands() throws Exception {
        createTopic(1);
        sendAll(numbered("m", 5));
        DefaultMQPullConsumer consumer = pullConsumer(group);

        PullResult found = consumer.pull(queue(0), "*", 1, 2);
        assertEquals(List.of("m1", "m2"), bodies(found.getMsgFoundList()));
        assertEquals(List.of(3L, 0L, 5L),
            List.of(found.getNextBeginOffset(), found.getMinOffset(), found.getMaxOffset()));
        assertEquals(PullStatus.NO_NEW_MSG, consumer.pull(queue(0), "*", 5, 2).getPullStatus());
        assertEquals(PullStatus.NO_MATCHED_MSG, consumer.pull(queue(0), "absent", 0, 2).getPullStatus());
        assertEquals(PullStatus.OFFSET_ILLEGAL, consumer.pull(queue(0), "*", 99, 2).getPullStatus());
    }

    @Test
    void heldPullIsAnsweredByTheNextMessage() throws Exception {
        createTopic(1);
        DefaultMQPullConsumer consumer = pullConsumer(group);
        CompletableFuture<PullResult> held = new CompletableFuture<>();
        consumer.pullBlockIfNotFound(queue(0), "*", 0, 1, new PullCallback() {
            @Override
            public void onSuccess(PullResult result) {
                held.complete(result);
            }

            @Override
            public void onException(Throwable failure) {
                held.completeExceptionally(failure);
            }
        });
        assertEquals(PullStatus.NO_NEW_MSG, consumer.pull(queue(0), "*", 0, 1).getPullStatus());
        assertFalse(held.isDone());

        send("awaited");
        assertEquals(List.of("awaited"), bodies(held.get().getMsgFoundList()));
    }

    @Test
    void litePullSubscribesAndCommits() throws Exception {
        createTopic(1);
        List<String> sent = sendAll(numbered("m", 25));
        DefaultLitePullConsumer consumer = litePullConsumer();
        consumer.subscribe(topic, "*");
        consumer.start();

        assertEquals(sent, poll(consumer, sent.size()));
        consumer.commitSync();
        awaitCommitted(0, sent.size());
    }

    @Test
    void litePullAssignsAndSeeks() throws Exception {
        createTopic(1);
        List<String> sent = sendAll(numbered("m", 5));
        DefaultLitePullConsumer consumer = litePullConsumer();
        consumer.start();
        consumer.assign(List.of(queue(0)));

        assertEquals(sent, poll(consumer, 5));
        consumer.seek(queue(0), 3);
        assertEquals(List.of("m3", "m4"), poll(consumer, 2));
    }

    @Test
    void clusteringMembersShareTheMessages() throws Exception {
        createTopic(4);
        DefaultMQPushConsumer first = member();
        DefaultMQPushConsumer second = member();
        Inbox ofFirst = start(first);
        // It takes them one by one, so on its way to four it would pass for a member with two.
        awaitQueues(first, 4);
        Inbox ofSecond = start(second);
        awaitQueues(first, 2);
        awaitQueues(second, 2);

        List<String> sent = sendAll(numbered("m", 40));
        Set<String> received = Stream.of(ofFirst, ofSecond).flatMap(inbox -> inbox.await(20).stream())
            .map(Delivery::body).collect(Collectors.toSet());
        assertEquals(Set.copyOf(sent), received);
    }

    @Test
    void broadcastingMembersEachGetEverything() throws Exception {
        createTopic(4);
        List<Inbox> inboxes = List.of(start(broadcastingMember()), start(broadcastingMember()));
        List<String> sent = sendAll(numbered("m", 20));
        inboxes.forEach(inbox -> inbox.awaitAll(sent));
    }

    @Test
    void tagsSelectMessages() throws Exception {
        createTopic(1);
        send("untagged");
        for (String tag : List.of("A", "B", "AB", "丙")) {
            send(message(tag, "TAGS", tag));
        }
        DefaultMQPushConsumer consumer = member();
        consumer.subscribe(topic, "A || 丙");
        start(consumer).expect("A", "丙");
    }

    @Test
    void restartedConsumerGoesOnWhereItStopped() throws Exception {
        createTopic(1);
        DefaultMQPushConsumer first = member();
        start(first).expect(sendAll(numbered("early", 10)));
        first.shutdown();
        awaitCommitted(0, 10);

        List<String> late = sendAll(numbered("late", 10));
        consume().expect(late);
    }

    private DefaultLitePullConsumer litePullConsumer() {
        DefaultLitePullConsumer consumer = configure(new DefaultLitePullConsumer(group));
        consumer.setAutoCommit(false);
        consumer.setPullThreadNums(2);
        closeLater(consumer::shutdown);
        return consumer;
    }

    private static List<String> poll(DefaultLitePullConsumer consumer, int count) {
        List<String> polled = new ArrayList<>();
        eventually(() -> {
            polled.addAll(bodies(consumer.poll(100)));
            assertTrue(polled.size() >= count, polled::toString);
        });
        return polled;
    }

    private DefaultMQPushConsumer broadcastingMember() throws Exception {
        DefaultMQPushConsumer consumer = member();
        // The enum is in different packages in 4.x and 5.x.
        Class<?> model = consumer.getClass().getMethod("getMessageModel").getReturnType();
        consumer.getClass().getMethod("setMessageModel", model)
            .invoke(consumer, model.getField("BROADCASTING").get(null));
        return consumer;
    }
}
