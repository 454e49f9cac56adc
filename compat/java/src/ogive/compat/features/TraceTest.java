package ogive.compat.features;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.trace.TraceView;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;

class TraceTest extends Scenario {
    @Test
    void sendingAndConsumingAreTraced() throws Exception {
        createTopic(1);
        String id = start(new DefaultMQProducer(unique("traced"), true, null)).send(message("traced")).getMsgId();
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group, true, null);
        consumer.subscribe(topic, "*");
        start(consumer).expect("traced");

        eventually(() -> {
            List<MessageExt> traces =
                admin.queryMessage("RMQ_SYS_TRACE_TOPIC", id, 32, 0, Long.MAX_VALUE).getMessageList();
            assertEquals(Set.of("Pub", "SubBefore", "SubAfter"), traces.stream()
                .flatMap(trace -> TraceView.decodeFromTraceTransData(id, trace).stream())
                .map(TraceView::getMsgType).collect(Collectors.toSet()));
        });
    }
}
