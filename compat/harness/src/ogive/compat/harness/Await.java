package ogive.compat.harness;

import java.time.Duration;
import java.util.concurrent.Callable;
import java.util.concurrent.locks.LockSupport;

/** Waits for conditions. The limits only end a test that has failed: they say nothing about speed. */
public final class Await {
    private static final Duration LIMIT = Duration.ofSeconds(90);
    private static final Duration PAUSE = Duration.ofMillis(100);

    /** Assertions that may not hold yet. */
    public interface Check {
        void run() throws Exception;
    }

    private Await() {
    }

    /** Repeats the check until it passes. */
    public static void eventually(Check check) {
        eventually(LIMIT, check);
    }

    public static void eventually(Duration limit, Check check) {
        result(limit, () -> {
            check.run();
            return null;
        });
    }

    /** Repeats the call until it returns. */
    public static <T> T result(Callable<T> call) {
        return result(LIMIT, call);
    }

    private static <T> T result(Duration limit, Callable<T> call) {
        long deadline = System.nanoTime() + limit.toNanos();
        while (true) {
            try {
                return call.call();
            } catch (Exception | AssertionError e) {
                if (System.nanoTime() > deadline || Thread.currentThread().isInterrupted()) {
                    throw new AssertionError("gave up waiting: " + e.getMessage(), e);
                }
            }
            LockSupport.parkNanos(PAUSE.toNanos());
        }
    }

    /** Returns a time that is after everything done so far, and before everything done next. */
    public static long freshMillis() {
        long fresh = System.currentTimeMillis() + 1;
        clockPasses(fresh);
        return fresh;
    }

    public static void clockPasses(long epochMillis) {
        while (System.currentTimeMillis() <= epochMillis) {
            LockSupport.parkUntil(epochMillis + 1);
        }
    }
}
