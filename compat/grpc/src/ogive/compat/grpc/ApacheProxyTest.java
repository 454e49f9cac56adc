package ogive.compat.grpc;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.util.List;
import ogive.compat.harness.Server;
import ogive.compat.support.Inbox;
import ogive.compat.support.Verdicts;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.junit.jupiter.api.Test;

/** Apache's proxy, in cluster mode, in front of the server under test. Most groups here are new to the broker. */
class ApacheProxyTest extends GrpcScenario {
    /** Set once the clients that prepare and observe the test have connected to the server itself. */
    private String remotingPort;

    @Override
    String endpoint() throws IOException {
        return server.proxyGrpcAddress();
    }

    @Override
    protected <T extends ClientConfig> T configure(T client) {
        super.configure(client);
        if (remotingPort != null) {
            client.setNamesrvAddr(remotingPort);
        }
        return client;
    }

    @Test
    void newGroupReceivesAndAcknowledges() throws Exception {
        createTopic(1);
        publish(List.of("one", "two"));
        SimpleConsumer consumer = simpleConsumer();
        MessageView first = receive(consumer, LONG);
        consumer.changeInvisibleDuration(first, BRIEF);
        for (MessageView message : receive(consumer, 2, LONG)) {
            assertEquals(text(message).equals("one") ? 2 : 1, message.getDeliveryAttempt());
            consumer.ack(message);
        }
        awaitLag(0);
    }

    @Test
    void failingMessageIsRetriedAndThenADeadLetter() throws Exception {
        createTopic(1);
        createGroup(config -> retry(config, 1, BRIEF));
        publish(draft("bad"));
        Listener listener = listen(message -> false);
        assertEquals(List.of("bad"), bodies(awaitStored("%DLQ%" + group)));
        assertEquals(List.of("bad", "bad"), listener.bodies());
    }

    @Test
    void messageGroupKeepsItsOrderThroughAFailure() throws Exception {
        createTopic(1, TopicMessageType.FIFO);
        createGroup(config -> {
            config.setConsumeMessageOrderly(true);
            retry(config, 1, BRIEF);
        });
        for (String body : List.of("bad", "second", "third")) {
            publish(draft(body).setMessageGroup("one"));
        }
        Listener listener = listen(message -> !text(message).equals("bad"));
        assertEquals(List.of("bad", "bad", "second", "third"), listener.awaitBodies(4));
        assertEquals(List.of("bad"), bodies(awaitStored("%DLQ%" + group)));
    }

    @Test
    void delayedMessageReachesANewGroupWhenDue() throws Exception {
        createTopic(1, TopicMessageType.DELAY);
        Listener listener = listen(message -> true);
        publisher();
        long due = System.currentTimeMillis() + 2000;
        publish(draft("later").setDeliveryTimestamp(due));
        // Apache rounds the time down to a second.
        assertTrue(listener.await(1).get(0).at() >= due - 1000);
    }

    @Test
    void transactionIsCommittedByItsSenderOrByACheck() throws Exception {
        createTopic(1, TopicMessageType.TRANSACTION);
        Producer sender = dismissLater(SDK.newProducerBuilder().setClientConfiguration(connection().build())
            .setTopics(topic).setTransactionChecker(message ->
                text(message).equals("checked") ? TransactionResolution.COMMIT : TransactionResolution.UNKNOWN)
            .build());
        for (String body : List.of("rolled back", "committed", "checked")) {
            Transaction transaction = sender.beginTransaction();
            sender.send(draft(body).build(), transaction);
            if (body.equals("rolled back")) {
                transaction.rollback();
            } else if (body.equals("committed")) {
                transaction.commit();
            }
        }
        expect(simpleConsumer(), "committed", "checked");
    }

    @Test
    void remotingPortSendsRetriesAndGivesUp() throws Exception {
        createTopic(1);
        remotingPort = server.proxyRemotingAddress();
        DefaultMQProducer sender = start(new DefaultMQProducer(unique("proxied")));
        sender.send(List.of(message("good"), message("bad")));
        DefaultMQPushConsumer consumer = member();
        consumer.setMaxReconsumeTimes(1);
        Inbox inbox = start(consumer, new Inbox(delivery -> delivery.body().equals("good")));
        remotingPort = null;
        assertEquals(List.of("bad"), bodies(awaitStored("%DLQ%" + group)));
        assertEquals(List.of("good", "bad", "bad"), inbox.bodies());
    }

    /** On this port the proxy passes on only those verdicts that answer a check. */
    @Test
    @SuppressWarnings("deprecation") // The way to a producer's heartbeat.
    void remotingPortChecksTransactionsAndLocksQueues() throws Exception {
        createTopic(1, TopicMessageType.TRANSACTION);
        remotingPort = server.proxyRemotingAddress();
        TransactionMQProducer sender = new TransactionMQProducer(unique("proxied"));
        sender.setTransactionListener(new Verdicts(half -> LocalTransactionState.COMMIT_MESSAGE));
        var client = start(sender).getDefaultMQProducerImpl().getMqClientFactory();
        // The proxy stops asking a group that has sent a half message before its first heartbeat.
        eventually(() -> assertTrue(client.updateTopicRouteInfoFromNameServer(topic)
            || client.findBrokerAddressInPublish(Server.BROKER_NAME) != null));
        eventually(() -> assertTrue(client.sendHeartbeatToAllBrokerWithLock()));
        sender.sendMessageInTransaction(message("checked"), LocalTransactionState.UNKNOW);
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer consumer = member();
        consumer.registerMessageListener(inbox.orderly());
        start(consumer, inbox).await("checked");
    }
}
