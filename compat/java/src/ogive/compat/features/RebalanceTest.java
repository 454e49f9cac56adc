package ogive.compat.features;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import ogive.compat.harness.Child;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.junit.jupiter.api.Test;

class RebalanceTest extends Scenario {
    @Test
    void membersAreToldWhenOneJoinsLeavesOrDies() throws Exception {
        createTopic(4);
        Child witness = closeLater(Member.start(server, topic, group));
        Member.awaitQueues(witness, 4);

        DefaultMQPushConsumer leaving = member();
        start(leaving);
        Member.awaitQueues(witness, 2);
        leaving.shutdown();
        Member.awaitQueues(witness, 4);

        Child dying = closeLater(Member.start(server, topic, group));
        Member.awaitQueues(witness, 2);
        dying.kill();
        Member.awaitQueues(witness, 4);

        List<String> sent = sendAll(numbered("after-", 8));
        eventually(() -> assertTrue(witness.stdout().lines().toList().containsAll(sent), witness.stdout()));
    }
}
