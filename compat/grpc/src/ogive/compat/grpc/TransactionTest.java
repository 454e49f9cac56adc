package ogive.compat.grpc;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionChecker;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.common.attribute.TopicMessageType;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class TransactionTest extends GrpcScenario {
    @BeforeEach
    void createTheTopic() throws Exception {
        createTopic(1, TopicMessageType.TRANSACTION);
    }

    @Test
    void onlyCommittedMessageIsDelivered() throws Exception {
        Producer sender = sender(message -> TransactionResolution.UNKNOWN);
        prepare(sender, "undecided");
        prepare(sender, "rolled back").rollback();
        prepare(sender, "committed").commit();
        expect(simpleConsumer(), "committed");
    }

    @Test
    void checkerDecidesWhatWasLeftOpen() throws Exception {
        Set<String> asked = ConcurrentHashMap.newKeySet();
        Producer sender = sender(message -> {
            asked.add(message.getTopic() + " " + text(message));
            return text(message).equals("good") ? TransactionResolution.COMMIT : TransactionResolution.ROLLBACK;
        });
        prepare(sender, "bad");
        eventually(() -> assertEquals(Set.of(topic + " bad"), asked));
        prepare(sender, "good");
        assertEquals("good", text(receive(simpleConsumer(), LONG)));
    }

    private Producer sender(TransactionChecker checker) throws Exception {
        return dismissLater(SDK.newProducerBuilder().setClientConfiguration(connection().build()).setTopics(topic)
            .setTransactionChecker(checker).build());
    }

    private Transaction prepare(Producer sender, String body) throws ClientException {
        Transaction transaction = sender.beginTransaction();
        sender.send(draft(body).build(), transaction);
        return transaction;
    }
}
