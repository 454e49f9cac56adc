package ogive.compat.java5;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.List;
import java.util.Set;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.Inbox;
import ogive.compat.support.OwnServer;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.Test;

class TimerTest extends Scenario {
    private static final long YEAR_SECONDS = Duration.ofDays(365).toSeconds();

    @Test
    void timersFireByDelayAndByDate() throws Exception {
        createTopic(1);
        Inbox inbox = consume();
        long before = System.currentTimeMillis();
        SendResult inSeconds = send(message("seconds", "TIMER_DELAY_SEC", "4"));
        send(message("millis", "TIMER_DELAY_MS", "4000"));
        send(dueAt(before + 4000, "date"));
        send(dueAt(before - 60_000, "past"));

        inbox.await("past");
        for (String body : List.of("seconds", "millis", "date")) {
            // Apache rounds a due time down to a second.
            assertNotBefore(before + 3000, inbox.await(body));
        }
        assertEquals(inSeconds.getMsgId(), inbox.await("seconds").message().getMsgId());
    }

    @Test
    @OgiveOnly("rounds a due time down to a second")
    void timersAreNeverEarlyAndFireInOrderOfMilliseconds() throws Exception {
        createTopic(1);
        Inbox inbox = consume();
        long base = System.currentTimeMillis() + 20_000;
        List<Long> dueTimes = List.of(base, base + 1, base + 2, base + 333, base + 667, base + 999);
        for (int i = dueTimes.size() - 1; i >= 0; i--) {
            send(dueAt(dueTimes.get(i), dueTimes.get(i).toString()));
        }
        inbox.expect(dueTimes.stream().map(Object::toString).toList());
        dueTimes.forEach(due -> assertNotBefore(due, inbox.await(due.toString())));
    }

    @Test
    @OgiveOnly("fires the timers of one second from several threads")
    void equalDueTimesKeepTheirSendOrder() throws Exception {
        createTopic(1);
        long due = System.currentTimeMillis() + 30_000;
        List<String> bodies = numbered("m", 100);
        for (String body : bodies) {
            send(dueAt(due, body));
        }
        consume().expect(bodies);
    }

    @Test
    void badTimersAreRefusedAndHoldUpNoOther() throws Exception {
        createTopic(1);
        send(message("next year", "TIMER_DELAY_SEC", "" + (YEAR_SECONDS - 60)));
        for (String delay : List.of("" + (YEAR_SECONDS + 2 * 86_400), "soon")) {
            Message bad = message("bad", "TIMER_DELAY_SEC", delay);
            assertEquals(13, assertThrows(MQBrokerException.class, () -> send(bad)).getResponseCode());
        }
        send(message("good", "TIMER_DELAY_SEC", "2"));
        consume().expect("good");
    }

    @Test
    void timerOfDeletedTopicHoldsUpNoOther() throws Exception {
        createTopic(1);
        long due = System.currentTimeMillis() + 5000;
        Message orphan = dueAt(due, "orphan");
        orphan.setTopic(unique("deleted"));
        send(orphan);
        admin.deleteTopicInBroker(Set.of(server.brokerAddress()), orphan.getTopic());
        send(dueAt(due, "good"));
        consume().expect("good");
    }

    @Test
    @OgiveOnly("accepts it, and never fires it")
    void largestMessagePasses() throws Exception {
        createTopic(1);
        producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        Message largest = new Message(topic, noise(MAX_BODY));
        largest.setDelayTimeSec(2);
        send(largest);
        assertArrayEquals(noise(MAX_BODY), awaitStored(topic).get(0).getBody());
    }

    @Test
    void recalledTimerNeverFires() throws Exception {
        createTopic(1);
        long due = System.currentTimeMillis() + 10_000;
        SendResult recalled = send(dueAt(due, "recalled"));
        send(dueAt(due + 2000, "kept"));

        assertEquals(recalled.getMsgId(), producer.recallMessage(topic, recalled.getRecallHandle()));
        consume().expect("kept");
        assertThrows(MQBrokerException.class, () -> producer.recallMessage(topic, recalled.getRecallHandle()));
    }

    @Test
    @OwnServer
    void noTimerIsLostInCrash() throws Exception {
        List<String> sent = crashWhileFiring();
        consume().awaitAll(sent);
    }

    @Test
    @OgiveOnly("fires again whatever it fired since its last checkpoint")
    @OwnServer
    void timersFireExactlyOnceAcrossCrash() throws Exception {
        List<String> sent = crashWhileFiring();
        consume().expect(sent);
    }

    @Test
    @OwnServer
    void recallSurvivesCrash() throws Exception {
        createTopic(1);
        long due = System.currentTimeMillis() + 10_000;
        producer.recallMessage(topic, send(dueAt(due, "recalled")).getRecallHandle());
        send(dueAt(due + 2000, "kept"));
        crash();

        Inbox inbox = consume();
        inbox.await("kept");
        assertFalse(inbox.bodies().contains("recalled"));
    }

    /** Sets timers that fire over four seconds, and kills the broker once the first have fired. */
    private List<String> crashWhileFiring() throws Exception {
        createTopic(1);
        List<String> bodies = numbered("m", 400);
        long due = System.currentTimeMillis() + 8000;
        for (String body : bodies) {
            // On a slow machine the times move out, since one that arrived overdue could overtake those before it.
            due = Math.max(due + 10, System.currentTimeMillis() + 6000);
            send(dueAt(due, body));
        }
        eventually(() -> assertTrue(admin.maxOffset(queue(0)) > 50));
        crash();
        return bodies;
    }

    private Message dueAt(long epochMillis, String body) {
        Message message = message(body);
        message.setDeliverTimeMs(epochMillis);
        return message;
    }
}
