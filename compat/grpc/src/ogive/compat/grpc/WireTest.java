package ogive.compat.grpc;

import static org.junit.jupiter.api.Assertions.assertEquals;

import apache.rocketmq.v2.ChangeInvisibleDurationRequest;
import apache.rocketmq.v2.Code;
import apache.rocketmq.v2.Encoding;
import apache.rocketmq.v2.Message;
import apache.rocketmq.v2.MessageQueue;
import apache.rocketmq.v2.MessageType;
import apache.rocketmq.v2.MessagingServiceGrpc;
import apache.rocketmq.v2.MessagingServiceGrpc.MessagingServiceBlockingStub;
import apache.rocketmq.v2.ReceiveMessageRequest;
import apache.rocketmq.v2.ReceiveMessageResponse;
import apache.rocketmq.v2.Resource;
import apache.rocketmq.v2.SystemProperties;
import java.util.ArrayList;
import java.util.List;
import java.util.function.UnaryOperator;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.harness.Server;
import org.apache.rocketmq.shaded.com.google.protobuf.ByteString;
import org.apache.rocketmq.shaded.com.google.protobuf.util.Durations;
import org.apache.rocketmq.shaded.io.grpc.ManagedChannel;
import org.apache.rocketmq.shaded.io.grpc.ManagedChannelBuilder;
import org.apache.rocketmq.shaded.io.grpc.Metadata;
import org.apache.rocketmq.shaded.io.grpc.stub.MetadataUtils;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Requests that the SDK's interface cannot make, through its generated stubs. No settings are ever sent. */
class WireTest extends GrpcScenario {
    private static final String NEEDS_SETTINGS = "fails the receives of a client that has sent no settings";

    private MessagingServiceBlockingStub anonymous;
    private MessagingServiceBlockingStub stub;

    @BeforeEach
    void connect() throws Exception {
        ManagedChannel channel = ManagedChannelBuilder.forTarget(server.grpcAddress()).usePlaintext().build();
        closeLater(channel::shutdownNow);
        Metadata headers = new Metadata();
        headers.put(Metadata.Key.of("x-mq-client-id", Metadata.ASCII_STRING_MARSHALLER), unique("wire"));
        anonymous = MessagingServiceGrpc.newBlockingStub(channel);
        stub = anonymous.withInterceptors(MetadataUtils.newAttachHeadersInterceptor(headers));
    }

    @Test
    @OgiveOnly(NEEDS_SETTINGS)
    void suspendedAttemptIsNotCounted() throws Exception {
        createTopic(1);
        publish(draft("later"));
        assertEquals(Code.OK, stub.changeInvisibleDuration(ChangeInvisibleDurationRequest.newBuilder()
            .setGroup(named(group)).setTopic(named(topic)).setReceiptHandle(handle(ask(receiving()).get(0)))
            .setInvisibleDuration(Durations.fromMillis(1)).setSuspend(true).build()).getStatus().getCode());
        assertEquals(1, ask(receiving()).get(0).getSystemProperties().getDeliveryAttempt());
    }

    @Test
    @OgiveOnly(NEEDS_SETTINGS)
    void repeatedAttemptGetsTheBatchWhoseAnswerWasLost() throws Exception {
        createTopic(1);
        createGroup(config -> config.setConsumeMessageOrderly(true));
        publish(draft("first").setMessageGroup("g"));
        ask(receiving().setAttemptId("one"));
        assertEquals(List.of(), ask(receiving().setAttemptId("two").setLongPollingTimeout(Durations.fromSeconds(1))));

        Message again = ask(receiving().setAttemptId("one")).get(0);
        assertEquals("first", again.getBody().toStringUtf8());
        assertEquals(1, again.getSystemProperties().getDeliveryAttempt());
    }

    private static Resource named(String name) {
        return Resource.newBuilder().setName(name).build();
    }

    private static String handle(Message message) {
        return message.getSystemProperties().getReceiptHandle();
    }

    private Message.Builder wire(String body) {
        return wire(body, fields -> fields);
    }

    private Message.Builder wire(String body, UnaryOperator<SystemProperties.Builder> change) {
        return Message.newBuilder().setTopic(named(topic)).setBody(ByteString.copyFromUtf8(body))
            .setSystemProperties(change.apply(SystemProperties.newBuilder().setMessageId(unique("id"))
                .setMessageType(MessageType.NORMAL).setBodyEncoding(Encoding.IDENTITY)));
    }

    private ReceiveMessageRequest.Builder receiving() {
        MessageQueue.Builder queue = MessageQueue.newBuilder().setTopic(named(topic));
        queue.getBrokerBuilder().setName(Server.BROKER_NAME);
        return ReceiveMessageRequest.newBuilder().setGroup(named(group)).setMessageQueue(queue).setBatchSize(32)
            .setInvisibleDuration(Durations.fromMillis(LONG.toMillis()))
            .setLongPollingTimeout(Durations.fromSeconds(20));
    }

    private List<Message> ask(ReceiveMessageRequest.Builder request) {
        List<ReceiveMessageResponse> frames = new ArrayList<>();
        stub.receiveMessage(request.build()).forEachRemaining(frames::add);
        List<Message> messages =
            frames.stream().filter(ReceiveMessageResponse::hasMessage).map(ReceiveMessageResponse::getMessage).toList();
        assertEquals(messages.isEmpty() ? Code.MESSAGE_NOT_FOUND : Code.OK, frames.get(0).getStatus().getCode());
        return messages;
    }
}
