package ogive.compat.joined;

import java.time.Duration;

/** The longest time between two events of a steady stream. */
final class Pauses {
    private long last = System.nanoTime();
    private long longest;

    /** Notes an event. */
    synchronized void end() {
        long now = System.nanoTime();
        longest = Math.max(longest, now - last);
        last = now;
    }

    /** The longest that has ended since the last call. */
    synchronized Duration takeLongest() {
        Duration taken = Duration.ofNanos(longest);
        longest = 0;
        return taken;
    }
}
