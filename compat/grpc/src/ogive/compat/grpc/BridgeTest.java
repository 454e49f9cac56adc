package ogive.compat.grpc;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.java.message.MessageViewImpl;
import org.apache.rocketmq.common.compression.CompressionType;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Messages that are sent over one protocol and received over the other. */
class BridgeTest extends GrpcScenario {
    @ParameterizedTest
    @EnumSource(CompressionType.class)
    void compressedMessageArrivesOverGrpc(CompressionType type) throws Exception {
        createTopic(1);
        producer.setCompressType(type);
        String body = "compressible ".repeat(10_000);
        send(body);
        MessageView message = receive(simpleConsumer(), LONG);
        assertEquals(body, text(message));
        assertFalse(((MessageViewImpl) message).isCorrupted(), "the digest is wrong");
    }
}
