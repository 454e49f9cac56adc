package ogive.compat.harness;

import static java.nio.file.StandardOpenOption.CREATE;
import static java.nio.file.StandardOpenOption.SYNC;
import static java.nio.file.StandardOpenOption.WRITE;

import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** Watches the machine for stalls, from a thread that has nothing to do with any server. */
public final class Stalls {
    /** A stall this long leaves a request too little of the 3 s that a client allows it. */
    public static final Duration LONG_ENOUGH = Duration.ofMillis(2500);
    private static final Duration PAUSE = Duration.ofMillis(50);

    /** A trivial step, such as a short sleep, that took {@link #LONG_ENOUGH} or longer. */
    public record Stall(String step, Instant began, Instant ended) {
        boolean overlaps(Instant from, Instant to) {
            return began.isBefore(to) && ended.isAfter(from);
        }

        @Override
        public String toString() {
            return "%s took %d ms, from %s".formatted(step, Duration.between(began, ended).toMillis(), began);
        }
    }

    private final List<Stall> found = new ArrayList<>();
    private final CompletableFuture<List<Stall>> result = new CompletableFuture<>();
    private volatile boolean running = true;

    /** Starts to sleep and to call {@code sync} in turns, and times both. */
    public Stalls(Await.Check sync) {
        Thread watcher = new Thread(() -> watch(sync), "stalls");
        watcher.setDaemon(true);
        watcher.start();
    }

    /** Watches the processors, and the disk that holds this file. */
    static Stalls watching(Path file) {
        return new Stalls(() -> Files.write(file, new byte[1], CREATE, WRITE, SYNC));
    }

    /** Returns every stall, after waiting for the end of one that is under way. */
    public List<Stall> stop() {
        running = false;
        return result.join();
    }

    private void watch(Await.Check sync) {
        try {
            do {
                time("a sleep of " + PAUSE.toMillis() + " ms", () -> Thread.sleep(PAUSE.toMillis()));
                time("a sync of one byte", sync);
            } while (running);
            result.complete(found);
        } catch (Exception | Error e) {
            result.completeExceptionally(e);
        }
    }

    private void time(String name, Await.Check step) throws Exception {
        long before = System.nanoTime();
        step.run();
        Duration length = Duration.ofNanos(System.nanoTime() - before);
        if (length.compareTo(LONG_ENOUGH) >= 0) {
            Instant now = Instant.now();
            found.add(new Stall(name, now.minus(length), now));
        }
    }
}
