package ogive.compat.grpc;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Predicate;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.message.MessageView;

/** What a push consumer was given, in order of arrival. */
final class Listener implements MessageListener {
    /** One call. The SDK counts a FIFO message's attempts in the message itself, so the number is copied. */
    record Call(MessageView message, String body, int attempt, long at) {
    }

    private final List<Call> calls = new CopyOnWriteArrayList<>();
    private final Predicate<MessageView> succeeds;

    Listener(Predicate<MessageView> succeeds) {
        this.succeeds = succeeds;
    }

    @Override
    public ConsumeResult consume(MessageView message) {
        calls.add(new Call(message, GrpcScenario.text(message), message.getDeliveryAttempt(),
            System.currentTimeMillis()));
        return succeeds.test(message) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
    }

    /** Waits for at least {@code count} calls, and returns all so far. */
    List<Call> await(int count) {
        eventually(() -> assertTrue(calls.size() >= count, () -> "of " + count + " came only " + bodies()));
        return List.copyOf(calls);
    }

    List<String> awaitBodies(int count) {
        await(count);
        return bodies();
    }

    List<String> bodies() {
        return calls.stream().map(Call::body).toList();
    }
}
