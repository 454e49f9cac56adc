package ogive.compat.cluster;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import ogive.compat.harness.Node;
import ogive.compat.harness.OgiveOnly;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.junit.jupiter.api.Test;

/** A producer that selects its queue is not retried, and by default learns of a new leader only every 30 s. */
@OgiveOnly("forwards nothing, so sends fail until the client asks for its route again")
class RollingRestartTest extends ClusterScenario {
    @Test
    void defaultProducerThatSelectsItsQueueSeesNoFailure() throws Exception {
        List<Node> nodes = members();
        Node leader = startAll(nodes);
        createTopic(1);
        DefaultMQProducer ordered = startUnchanged(new DefaultMQProducer(unique("ordered")));

        Queue<String> acknowledged = new ConcurrentLinkedQueue<>();
        Repeater sender = closeLater(new Repeater(Duration.ofMillis(20), () -> {
            String body = unique("steady");
            assertEquals(SendStatus.SEND_OK,
                ordered.send(message(body), (queues, message, key) -> queues.get(0), "key").getSendStatus());
            acknowledged.add(body);
        }));
        sender.awaitSuccess();

        // Whichever has not been restarted and leads goes next, as that is the hardest order.
        List<Node> left = new ArrayList<>(nodes);
        while (!left.isEmpty()) {
            Node next = left.contains(leader) ? leader : left.get(0);
            left.remove(next);
            next.process().stop();
            assertEquals(0, next.process().awaitExit());
            sender.awaitSuccess();
            awaitCopied(next.start(), acknowledged);
            leader = awaitLeader(nodes);
        }
        sender.close();
        sender.assertNoFailure();
        assertEquals(List.copyOf(acknowledged), bodies(at(leader).stored(queue(0))));
    }
}
