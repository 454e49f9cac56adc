package ogive.compat.grpc;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.util.List;
import java.util.Optional;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.java.message.MessageViewImpl;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Messages that are sent over one protocol and received over the other. */
class BridgeTest extends GrpcScenario {
    @Test
    void remotingMessageArrivesOverGrpc() throws Exception {
        createTopic(1);
        Message sent = message("small", "city", "杭州");
        sent.setTags("paid");
        sent.setKeys(List.of("k1", "k2"));
        String id = send(sent).getMsgId();

        MessageView message = receive(simpleConsumer(), LONG);
        assertEquals(id, message.getMessageId().toString());
        assertEquals("small", text(message));
        assertEquals(Optional.of("paid"), message.getTag());
        assertEquals(List.of("k1", "k2"), sorted(List.copyOf(message.getKeys())));
        assertEquals("杭州", message.getProperties().get("city"));
    }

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

    @Test
    void grpcMessageArrivesOverRemoting() throws Exception {
        createTopic(1, TopicMessageType.FIFO);
        String body = "compressible ".repeat(10_000);
        SendReceipt receipt =
            publish(draft(body).setTag("paid").setKeys("k1").setMessageGroup("g").addProperty("city", "杭州"));

        MessageExt message = consume().await(body).message();
        assertEquals(receipt.getMessageId().toString(), message.getMsgId());
        assertEquals("paid", message.getTags());
        assertEquals("k1", message.getKeys());
        assertEquals("g", message.getProperty(MessageConst.PROPERTY_SHARDING_KEY));
        assertEquals("杭州", message.getUserProperty("city"));
    }
}
