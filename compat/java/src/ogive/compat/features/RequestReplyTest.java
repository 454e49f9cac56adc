package ogive.compat.features;

import static java.nio.charset.StandardCharsets.UTF_8;
import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;

import ogive.compat.support.Inbox;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.junit.jupiter.api.Test;

class RequestReplyTest extends Scenario {
    @Test
    void requestGetsItsReply() throws Exception {
        createTopic(1);
        DefaultMQProducer replier = start(new DefaultMQProducer(unique("replier")));
        DefaultMQPushConsumer consumer = member();
        start(consumer, new Inbox(request -> assertDoesNotThrow(() -> replier.send(
            MessageUtil.createReplyMessage(request.message(), ("re: " + request.body()).getBytes(UTF_8))))
            .getSendStatus() == SendStatus.SEND_OK));
        awaitQueues(consumer, 1);

        // A reply finds the requester only after its first heartbeat.
        eventually(() -> producer.request(message("anyone there?"), 5000));
        assertEquals("re: question", body(producer.request(message("question"), TIMEOUT_MILLIS)));
    }
}
