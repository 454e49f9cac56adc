package ogive.compat.features;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Collections;
import java.util.List;
import java.util.stream.IntStream;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.Inbox;
import ogive.compat.support.Inbox.Delivery;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@OgiveOnly("honours priorities only for POP")
class PriorityTest extends Scenario {
    private static final String PRIORITY = "_SYS_MSG_PRIORITY_";
    private static final int QUEUES = 3;
    private static final int PULL_SIZE = 8;

    @Test
    void priorityChoosesTheQueue() throws Exception {
        createTopic(QUEUES, "+message.type=PRIORITY");
        assertEquals(queue(0), producer.send(message("low", PRIORITY, "0"), queue(1)).getMessageQueue());
        assertEquals(queue(2), producer.send(message("beyond", PRIORITY, "9"), queue(1)).getMessageQueue());
    }

    @ParameterizedTest
    @ValueSource(strings = {"+message.type=PRIORITY", "+priority.mode=strict"})
    void strictDeliversHigherFirst(String attribute) throws Exception {
        int each = 80;
        List<Integer> order = priorities(consumeBacklog(attribute, each).await(QUEUES * each));
        for (int lower = 0; lower < QUEUES - 1; lower++) {
            // The last pull of one priority and the first of the next may be in flight together.
            int overtaken = Collections.frequency(order.subList(order.indexOf(lower), order.size()), lower + 1);
            assertTrue(overtaken <= PULL_SIZE, order::toString);
        }
    }

    @Test
    void weightedGivesEachPriorityItsShare() throws Exception {
        List<Integer> all = priorities(consumeBacklog("+priority.mode=weighted", 1000).await(1500));
        // The client begins with one queue after another, and only those that it has begun take turns.
        int begun = IntStream.range(0, QUEUES).map(all::indexOf).max().orElseThrow();
        List<Integer> order = all.subList(begun, begun + 600);
        for (int priority = 0; priority < QUEUES; priority++) {
            assertEquals(100 * (priority + 1), Collections.frequency(order, priority), 45, order::toString);
        }
    }

    private Inbox consumeBacklog(String attribute, int each) throws Exception {
        createTopic(QUEUES, attribute);
        for (int i = 0; i < QUEUES * each; i++) {
            send(message("m" + i, PRIORITY, "" + i / each));
        }
        DefaultMQPushConsumer consumer = member();
        consumer.setPullBatchSize(PULL_SIZE);
        consumer.setClientCallbackExecutorThreads(1);
        return start(consumer);
    }

    private static List<Integer> priorities(List<Delivery> deliveries) {
        return deliveries.stream().map(each -> Integer.valueOf(each.message().getProperty(PRIORITY))).toList();
    }
}
