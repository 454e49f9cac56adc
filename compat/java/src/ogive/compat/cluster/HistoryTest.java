package ogive.compat.cluster;

import static ogive.compat.cluster.History.OffsetStep.ACKNOWLEDGED;
import static ogive.compat.cluster.History.OffsetStep.READ;
import static ogive.compat.cluster.History.OffsetStep.UNCONFIRMED;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayDeque;
import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;
import ogive.compat.cluster.History.Fate;
import ogive.compat.cluster.History.OffsetEvent;
import ogive.compat.cluster.History.OffsetStep;
import ogive.compat.cluster.History.Place;
import ogive.compat.cluster.History.Pop;
import ogive.compat.cluster.History.Read;
import ogive.compat.cluster.History.Send;
import ogive.compat.cluster.History.Violation;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Each test plants one fault in a sound history, and the checker must name it. */
class HistoryTest {
    private static final long DUE = 1000;

    private final History history = new History();

    @BeforeEach
    void soundHistory() {
        history.sends.addAll(List.of(new Send("a", 0, 1, new Place(0, 0)), new Send("b", 2, 3, new Place(0, 1)),
            new Send("unconfirmed", 0, 1, null)));
        allHold("a", "b");
        offset(UNCONFIRMED, 1);
        offset(ACKNOWLEDGED, 2);
        offset(ACKNOWLEDGED, 3);
        offset(READ, 3);
        assertFinds();
    }

    @Test
    void unconfirmedRequestsMayLandLate() {
        allHold("a", "b", "unconfirmed");
        offset(READ, 1);
        assertFinds();
    }

    @Test
    void acknowledgedMessageIsMissingFromOneNode() {
        history.copies.put("n1", log("a"));
        assertFinds(Violation.LOST);
    }

    @Test
    void messageThatWasReadIsMissing() {
        history.deliveries.add(new Read(new Place(0, 2), "unconfirmed"));
        assertFinds(Violation.LOST);
    }

    @Test
    void resentMessageMayBeStoredTwiceButNotBehindTheNext() {
        List.of("p 0", "q 0", "p 0", "p 1").forEach(this::sendOrdered);
        assertFinds();
        sendOrdered("p 0");
        assertFinds(Violation.RESEND_OUT_OF_ORDER);
    }

    @Test
    void orderedMessageIsStoredMoreOftenThanSent() {
        sendOrdered("p 0");
        history.orderedStored.add(History.Ordered.of("p 0"));
        assertFinds(Violation.STORED_TWICE);
    }

    @Test
    void promisedMessageIsMissing() {
        promise("unconfirmed", Fate.EITHER);
        promise("rolled back", Fate.ROLLED_BACK);
        assertFinds();
        promise("committed", Fate.DELIVERED);
        assertFinds(Violation.LOST);
    }

    @Test
    void timerFiresTwice() {
        promise("timer", Fate.DELIVERED, DUE, DUE + 1);
        assertFinds(Violation.STORED_TWICE);
        history.attempt("timer");
        assertFinds();
    }

    @Test
    void timerFiresEarly() {
        promise("timer", Fate.DELIVERED, DUE - 1);
        assertFinds(Violation.DELIVERED_EARLY);
    }

    @Test
    void rolledBackMessageIsDelivered() {
        promise("rolled back", Fate.ROLLED_BACK, DUE);
        assertFinds(Violation.DELIVERED_AFTER_ROLLBACK);
    }

    @Test
    void orderedMessageIsMissing() {
        history.orderedSends.add(History.Ordered.of("p 0"));
        assertFinds(Violation.LOST);
    }

    @Test
    void messageWasNeverSent() {
        allHold("a", "b", "invented");
        assertFinds(Violation.NEVER_SENT);
    }

    @Test
    void messageIsStoredTwice() {
        allHold("a", "b", "unconfirmed", "unconfirmed");
        assertFinds(Violation.STORED_TWICE);
    }

    @Test
    void deposedLeaderAcknowledgedAnotherMessage() {
        history.sends.add(new Send("c", 2, 3, new Place(0, 1)));
        assertFinds(Violation.TWO_AT_ONE_OFFSET, Violation.LOST);
    }

    @Test
    void earlierSendLiesLater() {
        history.sends.add(new Send("c", 0, 1, new Place(0, 2)));
        allHold("a", "b", "c");
        assertFinds(Violation.OUT_OF_ORDER);
    }

    @Test
    void readerIsLedPastMessage() {
        history.pulls.put("reader", new ArrayDeque<>(log("a", "b").subList(1, 2)));
        assertFinds(Violation.OUT_OF_ORDER);
    }

    @Test
    void offsetMovesBack() {
        offset(READ, 2);
        assertFinds(Violation.OFFSET_MOVED_BACK);
    }

    @Test
    void acknowledgedMessageIsPoppedAgain() {
        pop(0, false);
        pop(10, true);
        assertFinds();
        pop(20, false);
        assertFinds(Violation.POPPED_AFTER_ACKNOWLEDGEMENT);
    }

    @Test
    void invisibleMessageIsPoppedAgain() {
        pop(0, false);
        pop(1, false);
        assertFinds(Violation.POPPED_WHILE_INVISIBLE);
    }

    private void sendOrdered(String body) {
        history.attempt(body);
        history.orderedStored.add(History.Ordered.of(body));
    }

    private void promise(String body, Fate fate, long... arrivals) {
        history.attempt(body);
        history.promises.add(new History.Promise(body, fate, DUE));
        for (long at : arrivals) {
            history.arrivals.add(new History.Arrival(body, at));
        }
    }

    private void pop(long second, boolean acknowledged) {
        history.pops.add(new Pop(log("a").get(0), second * 1_000_000_000, second * 1_000_000_000, acknowledged));
    }

    private static List<Read> log(String... bodies) {
        return IntStream.range(0, bodies.length).mapToObj(at -> new Read(new Place(0, at), bodies[at])).toList();
    }

    private void allHold(String... bodies) {
        List.of("n0", "n1").forEach(node -> history.copies.put(node, log(bodies)));
    }

    private void offset(OffsetStep step, long offset) {
        history.offsets.add(new OffsetEvent(0, step, offset));
    }

    private void assertFinds(Violation... kinds) {
        assertEquals(Set.of(kinds), history.check().keySet());
    }
}
