package ogive.compat.grpc;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import ogive.compat.harness.OgiveOnly;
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

    @Test
    void anotherProducerIsAskedOnceTheSenderHasGone() throws Exception {
        AtomicBoolean hasGone = new AtomicBoolean();
        try (Producer gone = SDK.newProducerBuilder().setClientConfiguration(connection().build()).setTopics(topic)
                .setTransactionChecker(message -> TransactionResolution.UNKNOWN).build()) {
            prepare(gone, "orphan");
            sender(message -> hasGone.get() ? TransactionResolution.COMMIT : TransactionResolution.UNKNOWN);
        }
        hasGone.set(true);
        assertEquals("orphan", text(receive(simpleConsumer(), LONG)));
    }

    @Test
    @OgiveOnly("answers a repeated verdict with an internal error, or delivers twice")
    void repeatedCommitDeliversOnce() throws Exception {
        Producer sender = sender(message -> TransactionResolution.UNKNOWN);
        Transaction transaction = prepare(sender, "once");
        transaction.commit();
        assertRefused(40008, transaction::commit);
        prepare(sender, "last").commit();
        expect(simpleConsumer(), "once", "last");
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
