package ogive.compat.java5;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Set;
import ogive.compat.harness.Await;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.OwnServer;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.body.LockBatchRequestBody;
import org.apache.rocketmq.remoting.protocol.body.UnlockBatchRequestBody;
import org.junit.jupiter.api.Test;

/** The queue locks behind orderly consumers, asked for directly. */
class LockTest extends Scenario {
    @Test
    void onlyItsHolderReleasesLock() throws Exception {
        createTopic(2);
        assertEquals(Set.of(queue(0)), lock("holder", queue(0)));
        assertEquals(Set.of(queue(1)), lock("rival", queue(0), queue(1)));

        unlock("rival", queue(0));
        assertEquals(Set.of(), lock("rival", queue(0)));
        unlock("holder", queue(0));
        assertEquals(Set.of(queue(0)), lock("rival", queue(0)));
    }

    @Test
    void lockExpiresAfterOneMinuteUnlessRenewed() throws Exception {
        createTopic(2);
        long before = System.currentTimeMillis();
        lock("holder", queue(0), queue(1));

        Set<MessageQueue> taken = Await.result(() -> {
            lock("holder", queue(0));
            Set<MessageQueue> granted = lock("rival", queue(0), queue(1));
            assertFalse(granted.isEmpty(), "no lock has expired");
            return granted;
        });
        assertEquals(Set.of(queue(1)), taken);
        assertTrue(System.currentTimeMillis() >= before + 60_000);
    }

    @Test
    @OgiveOnly("keeps locks in memory")
    @OwnServer
    void locksSurviveCrash() throws Exception {
        createTopic(2);
        lock("holder", queue(0), queue(1));
        unlock("holder", queue(1));
        crash();

        assertEquals(Set.of(queue(1)), lock("rival", queue(0), queue(1)));
        assertEquals(Set.of(queue(0)), lock("holder", queue(0)));
    }

    private Set<MessageQueue> lock(String client, MessageQueue... queues) throws Exception {
        LockBatchRequestBody request = new LockBatchRequestBody();
        request.setConsumerGroup(group);
        request.setClientId(client);
        request.setMqSet(Set.of(queues));
        return instance(admin).getMQClientAPIImpl().lockBatchMQ(server.brokerAddress(), request, TIMEOUT_MILLIS);
    }

    private void unlock(String client, MessageQueue queue) throws Exception {
        UnlockBatchRequestBody request = new UnlockBatchRequestBody();
        request.setConsumerGroup(group);
        request.setClientId(client);
        request.setMqSet(Set.of(queue));
        instance(admin).getMQClientAPIImpl().unlockBatchMQ(server.brokerAddress(), request, TIMEOUT_MILLIS, false);
    }
}
