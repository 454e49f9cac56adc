package ogive.compat.deployment;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.util.List;
import java.util.Set;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import ogive.compat.harness.Await;
import ogive.compat.support.Inbox;
import ogive.compat.support.OwnServer;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.producer.SendResult;
import org.junit.jupiter.api.Test;

class CrashTest extends Scenario {
    private static final int MESSAGES = 100_000;
    private static final int SENDERS = 32;

    @Test
    @OwnServer
    void everyAcknowledgedMessageIsReceivedAcrossCrash() throws Exception {
        createTopic(8);
        Inbox inbox = consume();
        ExecutorService senders = Executors.newFixedThreadPool(SENDERS);
        closeLater(senders::shutdownNow);
        List<String> bodies = numbered("m", MESSAGES);
        List<Future<SendResult>> sends =
            bodies.stream().map(body -> senders.submit(() -> Await.result(() -> send(body)))).toList();

        sends.get(MESSAGES / 2).get();
        server.broker().kill();
        assertFalse(sends.get(MESSAGES - 1).isDone(), "the kill came too late");
        server.broker().start();

        for (Future<SendResult> send : sends) {
            send.get();
        }
        inbox.awaitAll(bodies);
        assertEquals(MESSAGES, Set.copyOf(inbox.bodies()).size(), "something came that was never sent");
    }
}
