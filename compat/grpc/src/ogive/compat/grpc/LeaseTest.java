package ogive.compat.grpc;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import ogive.compat.harness.Await;
import ogive.compat.support.OwnServer;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** A simple consumer's hold on the messages that it has received. */
class LeaseTest extends GrpcScenario {
    @BeforeEach
    void createTheTopic() throws Exception {
        createTopic(1);
    }

    @Test
    void acknowledgementAfterChangeHolds() throws Exception {
        publish(List.of("returns", "acknowledged"));
        SimpleConsumer consumer = simpleConsumer();
        List<MessageView> batch = receive(consumer, 2, LONG);
        consumer.changeInvisibleDuration(batch.get(1), SHORT);
        consumer.ack(batch.get(1));
        consumer.changeInvisibleDuration(batch.get(0), SHORT);
        expect(consumer, "returns");
    }

    @Test
    @OwnServer
    void leasesAndAcknowledgementsSurviveCrash() throws Exception {
        publish(List.of("held", "acknowledged", "abandoned"));
        SimpleConsumer consumer = simpleConsumer();
        MessageView held = receive(consumer, LONG);
        consumer.ack(receive(consumer, 2, SHORT).get(0));
        crash();

        MessageView again = Await.result(() -> receive(consumer, LONG));
        assertEquals("abandoned", text(again));
        assertEquals(2, again.getDeliveryAttempt());
        Await.result(() -> publish(draft("last")));
        expect(consumer, "last");
        consumer.changeInvisibleDuration(held, BRIEF);
        expect(consumer, "held");
    }
}
