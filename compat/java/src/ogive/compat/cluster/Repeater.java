package ogive.compat.cluster;

import java.time.Duration;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import ogive.compat.harness.Await;

/** Repeats a step on a thread of its own, whether it fails or not. The pause between steps bounds the load. */
public final class Repeater implements AutoCloseable {
    private final Thread thread;
    private final AtomicInteger failures = new AtomicInteger();
    private volatile boolean running = true;
    private volatile Throwable lastFailure;
    private volatile long lastSuccessBegan = Long.MIN_VALUE;

    public Repeater(Duration pause, Await.Check step) {
        thread = new Thread(() -> {
            while (running) {
                long began = System.nanoTime();
                try {
                    step.run();
                    lastSuccessBegan = began;
                } catch (Exception | AssertionError e) {
                    lastFailure = e;
                    failures.incrementAndGet();
                }
                LockSupport.parkNanos(pause.toNanos());
            }
        });
        thread.start();
    }

    /** Waits until a step that begins after this call has succeeded. */
    public void awaitSuccess() {
        awaitSuccessAfter(System.nanoTime());
    }

    void awaitSuccessAfter(long nanos) {
        Await.eventually(() -> {
            if (lastSuccessBegan < nanos) {
                throw new AssertionError("no step succeeds: " + lastFailure, lastFailure);
            }
        });
    }

    public void assertNoFailure() {
        if (failures.get() > 0) {
            throw new AssertionError(failures + " steps failed", lastFailure);
        }
    }

    @Override
    public void close() {
        running = false;
        Await.eventually(thread::join);
    }
}
