package ogive.compat.cluster;

import java.time.Duration;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** What clients asked of a broker group and what they were told, and the check of its promises against that. */
public final class History {
    /** Of every pop. */
    static final Duration INVISIBLE = Duration.ofSeconds(3);

    enum Violation {
        /** A message that was acknowledged or read is missing from a node at the end. */
        LOST,
        NEVER_SENT,
        /** A message has more places than the times that its producer sent it. */
        STORED_TWICE,
        TWO_AT_ONE_OFFSET,
        /** A message lies before one that was acknowledged before it was sent, or a reader was led astray. */
        OUT_OF_ORDER,
        /** A message of a producer that resends lies behind that producer's next one. */
        RESEND_OUT_OF_ORDER,
        OFFSET_MOVED_BACK,
        POPPED_AFTER_ACKNOWLEDGEMENT,
        POPPED_WHILE_INVISIBLE,
        DELIVERED_EARLY,
        DELIVERED_AFTER_ROLLBACK
    }

    record Place(int queue, long offset) {
    }

    /** The place is null if the send was not acknowledged. It may then have been stored or not. */
    record Send(String body, long beganNanos, long endedNanos, Place place) {
    }

    record Read(Place place, String body) {
    }

    /** One delivery to the consumer that pops, and whether the broker confirmed its acknowledgement. */
    record Pop(Read read, long beganNanos, long endedNanos, boolean acknowledged) {
    }

    /** A producer sends each number until it is acknowledged, and then the next. */
    public record Ordered(String producer, int number) {
        static Ordered of(String body) {
            return new Ordered(body.split(" ")[0], Integer.parseInt(body.split(" ")[1]));
        }

        public String body() {
            return producer + " " + number;
        }
    }

    /** What must become of a message. One whose send was not acknowledged may be delivered or not. */
    public enum Fate { DELIVERED, EITHER, ROLLED_BACK }

    /** A plain, delayed or transactional message, for which the client chose the queue. */
    public record Promise(String body, Fate fate, long dueMillis) {
    }

    public record Arrival(String body, long atMillis) {
    }

    enum OffsetStep { ACKNOWLEDGED, UNCONFIRMED, READ }

    record OffsetEvent(int queue, OffsetStep step, long offset) {
    }

    final Queue<Send> sends = new ConcurrentLinkedQueue<>();
    /** By reader. Each pulls every queue from its start, at the offset that the last reply named. */
    final Map<String, Queue<Read>> pulls = new ConcurrentHashMap<>();
    /** To a push consumer, which may be given a message again. */
    final Queue<Read> deliveries = new ConcurrentLinkedQueue<>();
    /** One client pops and acknowledges, one request at a time. */
    final Queue<Pop> pops = new ConcurrentLinkedQueue<>();
    /** One client commits rising offsets and reads them back, one request at a time. */
    final Queue<OffsetEvent> offsets = new ConcurrentLinkedQueue<>();
    /** Those that were acknowledged. They have a topic to themselves, and each producer keeps to one queue. */
    public final Queue<Ordered> orderedSends = new ConcurrentLinkedQueue<>();
    /** What that topic holds at the end. */
    final Queue<Ordered> orderedStored = new ConcurrentLinkedQueue<>();
    /** They have a topic to themselves too. */
    public final Queue<Promise> promises = new ConcurrentLinkedQueue<>();
    /** What that topic holds at the end. */
    public final Queue<Arrival> arrivals = new ConcurrentLinkedQueue<>();
    /** By node: all that it holds at the end. */
    final Map<String, List<Read>> copies = new TreeMap<>();

    private final Map<String, Integer> attempts = new ConcurrentHashMap<>();
    private final Map<Violation, Set<String>> found = new TreeMap<>();

    /** Notes that an ordered or a promised message is about to be sent, for the first time or again. */
    public void attempt(String body) {
        attempts.merge(body, 1, Integer::sum);
    }

    /** Returns the cases of each kind of violation that occurred. */
    Map<Violation, Set<String>> check() {
        found.clear();
        Set<Read> claims = new HashSet<>(deliveries);
        acknowledged().forEach(send -> claims.add(new Read(send.place(), send.body())));
        pulls.values().forEach(claims::addAll);
        pops.forEach(pop -> claims.add(pop.read()));
        copies.values().forEach(claims::addAll);

        copies.forEach((node, copy) -> {
            Set<Read> held = new HashSet<>(copy);
            claims.forEach(claim -> require(held.contains(claim), Violation.LOST, node, claim));
        });
        checkOrder(checkPlaces(claims));
        pulls.forEach(this::checkUnbroken);
        copies.forEach(this::checkUnbroken);
        checkResends();
        checkPromises();
        checkAttempts(Stream.concat(orderedStored.stream().map(Ordered::body), arrivals.stream().map(Arrival::body)));
        checkOffsets();
        checkPops();
        return found;
    }

    Stream<Send> acknowledged() {
        return sends.stream().filter(send -> send.place() != null);
    }

    /** Returns the place of each body. */
    private Map<String, Place> checkPlaces(Set<Read> claims) {
        Set<String> sent = new HashSet<>(sends.stream().map(Send::body).toList());
        Map<Place, String> bodies = new HashMap<>();
        Map<String, Place> places = new HashMap<>();
        for (Read claim : claims) {
            require(sent.contains(claim.body()), Violation.NEVER_SENT, claim);
            String otherBody = bodies.put(claim.place(), claim.body());
            require(otherBody == null, Violation.TWO_AT_ONE_OFFSET, claim, otherBody);
            Place otherPlace = places.put(claim.body(), claim.place());
            require(otherPlace == null, Violation.STORED_TWICE, claim, otherPlace);
        }
        return places;
    }

    private void checkOrder(Map<String, Place> places) {
        Map<Integer, Send> latestBegun = new HashMap<>();
        sends.stream().filter(send -> places.containsKey(send.body()))
            .sorted(Comparator.comparingLong(send -> places.get(send.body()).offset())).forEachOrdered(send -> {
                Send before = latestBegun.merge(places.get(send.body()).queue(), send,
                    (a, b) -> a.beganNanos() > b.beganNanos() ? a : b);
                require(send.place() == null || before.beganNanos() <= send.endedNanos(), Violation.OUT_OF_ORDER,
                    before, send);
            });
    }

    private void checkResends() {
        Map<String, Integer> last = new HashMap<>();
        for (Ordered stored : orderedStored) {
            int previous = last.getOrDefault(stored.producer(), -1);
            boolean follows = stored.number() == previous || stored.number() == previous + 1;
            require(follows, Violation.RESEND_OUT_OF_ORDER, previous, stored);
            last.put(stored.producer(), Math.max(previous, stored.number()));
        }
        Set<Ordered> held = new HashSet<>(orderedStored);
        orderedSends.forEach(sent -> require(held.contains(sent), Violation.LOST, sent));
    }

    private void checkPromises() {
        Map<String, Long> earliest = new HashMap<>();
        arrivals.forEach(arrival -> earliest.merge(arrival.body(), arrival.atMillis(), Math::min));
        for (Promise promise : promises) {
            Long at = earliest.get(promise.body());
            if (at == null) {
                require(promise.fate() != Fate.DELIVERED, Violation.LOST, promise);
            } else {
                require(promise.fate() != Fate.ROLLED_BACK, Violation.DELIVERED_AFTER_ROLLBACK, promise);
                require(at >= promise.dueMillis(), Violation.DELIVERED_EARLY, promise, at);
            }
        }
    }

    private void checkAttempts(Stream<String> stored) {
        stored.collect(Collectors.groupingBy(body -> body, Collectors.counting())).forEach((body, times) -> {
            int sent = attempts.getOrDefault(body, 0);
            require(times <= sent, sent == 0 ? Violation.NEVER_SENT : Violation.STORED_TWICE, body, sent, times);
        });
    }

    private void checkUnbroken(String reader, Iterable<Read> reads) {
        Map<Integer, Long> last = new HashMap<>();
        for (Read read : reads) {
            long previous = last.getOrDefault(read.place().queue(), -1L);
            require(read.place().offset() == previous + 1, Violation.OUT_OF_ORDER, reader, previous, read);
            last.put(read.place().queue(), read.place().offset());
        }
    }

    /**
     * A read must give the last acknowledged commit, or one that got no answer. The protocol lets offsets go back and
     * does not order commits, so one that was held up in a frozen node may land after its successors.
     */
    private void checkOffsets() {
        Map<Integer, Long> acknowledged = new HashMap<>();
        Set<Place> unconfirmed = new HashSet<>();
        for (OffsetEvent event : offsets) {
            Place place = new Place(event.queue(), event.offset());
            long expected = acknowledged.getOrDefault(event.queue(), -1L);
            switch (event.step()) {
                case ACKNOWLEDGED -> acknowledged.put(event.queue(), event.offset());
                case UNCONFIRMED -> unconfirmed.add(place);
                case READ -> require(event.offset() == expected || unconfirmed.contains(place),
                    Violation.OFFSET_MOVED_BACK, expected, event);
            }
        }
    }

    private void checkPops() {
        Map<Read, Pop> latest = new HashMap<>();
        for (Pop pop : pops) {
            Pop before = latest.put(pop.read(), pop);
            if (before != null) {
                require(!before.acknowledged(), Violation.POPPED_AFTER_ACKNOWLEDGEMENT, before, pop);
                // The broker's clock counts whole milliseconds.
                require(pop.endedNanos() - before.beganNanos() >= INVISIBLE.minusMillis(1).toNanos(),
                    Violation.POPPED_WHILE_INVISIBLE, before, pop);
            }
        }
    }

    private void require(boolean holds, Violation kind, Object... evidence) {
        if (!holds) {
            found.computeIfAbsent(kind, absent -> new HashSet<>()).add(List.of(evidence).toString());
        }
    }
}
