package ogive.compat.support;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.Predicate;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.MessageExt;

/** What a push consumer was given, in order of arrival. */
public final class Inbox implements MessageListenerConcurrently {
    /** One call of the listener. */
    public record Delivery(MessageExt message, String body, int reconsumeTimes, long at) {
    }

    private final Queue<Delivery> deliveries = new ConcurrentLinkedQueue<>();
    private final Predicate<Delivery> succeeds;

    public Inbox() {
        this(delivery -> true);
    }

    /** An inbox that fails the deliveries for which {@code succeeds} is false. */
    public Inbox(Predicate<Delivery> succeeds) {
        this.succeeds = succeeds;
    }

    @Override
    public ConsumeConcurrentlyStatus consumeMessage(List<MessageExt> one, ConsumeConcurrentlyContext context) {
        return accept(one.get(0)) ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
            : ConsumeConcurrentlyStatus.RECONSUME_LATER;
    }

    public MessageListenerOrderly orderly() {
        return (one, context) -> accept(one.get(0)) ? ConsumeOrderlyStatus.SUCCESS
            : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
    }

    private boolean accept(MessageExt message) {
        Delivery delivery = new Delivery(message, Scenario.body(message), message.getReconsumeTimes(),
            System.currentTimeMillis());
        deliveries.add(delivery);
        return succeeds.test(delivery);
    }

    public List<Delivery> deliveries() {
        return List.copyOf(deliveries);
    }

    public List<String> bodies() {
        return deliveries.stream().map(Delivery::body).toList();
    }

    /** Waits for the first {@code count} deliveries. */
    public List<Delivery> await(int count) {
        eventually(() -> assertTrue(deliveries.size() >= count, () -> deliveries.size() + " of " + count + " came"));
        return deliveries().subList(0, count);
    }

    /** Waits for the first delivery of this body. */
    public Delivery await(String body) {
        awaitAll(List.of(body));
        return deliveries.stream().filter(delivery -> delivery.body().equals(body)).findFirst().orElseThrow();
    }

    /** Waits until each body has come at least once. */
    public void awaitAll(Collection<String> expected) {
        eventually(() -> {
            Set<String> missing = new HashSet<>(expected);
            deliveries.forEach(delivery -> missing.remove(delivery.body()));
            assertTrue(missing.isEmpty(), () -> missing.size() + " missing: " + missing.stream().limit(10).toList());
        });
    }

    /** Waits for these bodies, and asserts that they came in this order with nothing else before or between. */
    public void expect(List<String> expected) {
        awaitAll(expected);
        assertEquals(expected, bodies());
    }

    public void expect(String... expected) {
        expect(List.of(expected));
    }
}
