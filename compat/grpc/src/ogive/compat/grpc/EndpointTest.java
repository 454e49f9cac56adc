package ogive.compat.grpc;

import static ogive.compat.harness.Await.eventually;
import static ogive.compat.harness.Server.BROKER_NAME;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.nio.file.Path;
import java.util.List;
import java.util.Set;
import ogive.compat.harness.Child;
import ogive.compat.harness.Implementation;
import ogive.compat.harness.Node;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.OwnServer;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.java.impl.producer.SendReceiptImpl;
import org.apache.rocketmq.client.java.message.MessageViewImpl;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

class EndpointTest extends GrpcScenario {
    @Test
    void portForTlsServesPlaintextToo() throws Exception {
        createTopic(1);
        publish(draft("sent over TLS"));
        assertEquals(List.of("sent over TLS"), listen(connection().enableSsl(false), message -> true).awaitBodies(1));
    }

    @Test
    void clientsKeepToTheAddressThatTheyDialled() throws Exception {
        createTopic(1);
        String mapped = closeLater(new Relay(server.grpcAddress())).address();
        Producer sender = dismissLater(
            SDK.newProducerBuilder().setClientConfiguration(connection().setEndpoints(mapped).build()).build());
        SendReceiptImpl receipt = (SendReceiptImpl) sender.send(draft("mapped").build());
        assertContains(receipt.getEndpoints().getFacade(), mapped);

        MessageView message = listen(connection().setEndpoints(mapped), any -> true).await(1).get(0).message();
        assertEquals("mapped", text(message));
        assertContains(((MessageViewImpl) message).getEndpoints().getFacade(), mapped);
    }

    @Test
    @OwnServer
    void oneEndpointReachesEveryBrokerGroup() throws Exception {
        Node second = closeLater(Node.broker(topic, "b", "127.0.0.1")).withGrpc()
            .set("brokerName=broker-b", "namesrvAddr=" + nameServerAddress()).start();
        createTopic(2);
        eventually(() -> admin.createAndUpdateTopicConfig(second.address(), new TopicConfig(topic, 2, 2, 6)));
        eventually(() -> assertEquals(4, producer.fetchPublishMessageQueues(topic).size()));

        List<String> sent = publish(numbered("m", 8));
        for (String name : List.of(BROKER_NAME, "broker-b")) {
            eventually(() -> assertEquals(4, admin.maxOffset(new MessageQueue(topic, name, 0))
                + admin.maxOffset(new MessageQueue(topic, name, 1))));
        }
        assertEquals(sent, sorted(listen(message -> true).awaitBodies(8)));
        awaitLag(0);
    }

    @Test
    @OgiveOnly("keeps gRPC clients in the proxy, where a broker does not see them")
    void mqadminAndOgiveListGrpcConsumer() throws Exception {
        createTopic(1);
        publish(draft("hello"));
        listen(message -> true).await(1);
        assertContains(server.mqadmin("consumerConnection -g %s", group),
            "@" + ProcessHandle.current().pid() + "@", "JAVA", topic);
        assertContains(server.mqadmin("consumerStatus -g %s", group), "@" + ProcessHandle.current().pid() + "@");
        List<String> show = List.of(Implementation.OGIVE_BINARY, "group", "show", group, "-n", nameServerAddress());
        try (Child ogive = new Child(Child.newFolder("group-show"), show, "")) {
            assertEquals(0, ogive.awaitExit(), ogive.stderr());
            assertContains(ogive.stdout(), "@" + ProcessHandle.current().pid() + "@", topic);
        }
    }

    @Test
    @OgiveOnly("keeps gRPC clients in the proxy, where a broker does not see them")
    void mqadminListsGrpcProducerUnderItsTopic() throws Exception {
        createTopic(1);
        publish(draft("hello"));
        assertContains(server.mqadmin("producerConnection -g %s -t %1$s", topic),
            "@" + ProcessHandle.current().pid() + "@", "JAVA");
    }

    @Test
    @OgiveOnly("allows longer names")
    void consumerWhoseSettingsAreRefusedDoesNotStart() throws Exception {
        createTopic(1);
        // The longest name starts, so nothing but the name keeps the other from starting.
        simpleConsumer("g".repeat(120), topic, FilterExpression.SUB_ALL);
        assertThrows(IllegalStateException.class,
            () -> simpleConsumer("g".repeat(121), topic, FilterExpression.SUB_ALL));
    }

    @Test
    @OwnServer
    void pushConsumerAndProducerCarryOnAfterKill() throws Exception {
        createTopic(1);
        Listener listener = listen(message -> true);
        publish(draft("before"));
        awaitLag(0);
        crash();
        eventually(() -> publish(draft("after")));
        eventually(() -> assertEquals(Set.of("before", "after"), Set.copyOf(listener.bodies())));
    }

    @Test
    @OgiveOnly("creates no topic over gRPC")
    void exampleRuns() throws Exception {
        Path folder = Child.newFolder("example");
        List<String> command = Child.java(folder, System.getProperty("java.class.path"),
            System.getProperty("compat.root") + "/examples/java/src/main/java/Hello.java", server.grpcAddress());
        try (Child example = new Child(folder, command, "")) {
            assertEquals(0, example.awaitExit(), example.stderr());
            assertContains(example.stdout(), "received: Hello, Java");
        }
    }
}
