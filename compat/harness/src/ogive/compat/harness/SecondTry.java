package ogive.compat.harness;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.regex.Pattern;
import ogive.compat.harness.Stalls.Stall;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.TestPlan;

/**
 * Decides whether a suite's failed tests get a second try. If they do, it lists them for {@code compat/run} in the file
 * {@code excused}. See "A second try" in the README. JUnit finds this listener through {@code META-INF/services}.
 */
public final class SecondTry implements TestExecutionListener {
    /** These look for rare losses, which a second try would hide. */
    private static final Pattern NEVER_AGAIN = Pattern.compile("\\.(Fault|Crash|Upgrade)Test]");

    /** A test, or a class as a whole, that failed. The id is JUnit's unique one. */
    public record Failure(String id, Throwable thrown, Instant began, Instant ended) {
    }

    private final Path folder = Path.of(System.getProperty("user.home"));
    private final Map<TestIdentifier, Instant> starts = new ConcurrentHashMap<>();
    private final Queue<Failure> failures = new ConcurrentLinkedQueue<>();
    private Stalls watcher;

    /** Returns a line for each failure, with its id, a tab and its excuse. Returns none unless all have an excuse. */
    public static List<String> excuses(List<Failure> failures, List<Stall> stalls) {
        List<String> lines = new ArrayList<>();
        for (Failure failure : failures) {
            Optional<Stall> excuse =
                stalls.stream().filter(stall -> stall.overlaps(failure.began(), failure.ended())).findFirst();
            if (excuse.isEmpty() || !isClientTimeout(failure.thrown()) || NEVER_AGAIN.matcher(failure.id()).find()) {
                return List.of();
            }
            lines.add(failure.id() + "\ta client timed out, and " + excuse.get());
        }
        return lines;
    }

    /**
     * Whether a client's timeout is among the causes, and nothing else went wrong. An assertion never counts, even if
     * its cause is a timeout, as when a test's own wait runs out. JUnit attaches a failed clean-up as suppressed.
     */
    private static boolean isClientTimeout(Throwable thrown) {
        Set<Throwable> chain = Collections.newSetFromMap(new IdentityHashMap<>());
        Throwable link = thrown;
        while (link != null && chain.add(link)) {
            link = link.getCause();
        }
        return chain.stream().anyMatch(SecondTry::isTimeoutType)
            && chain.stream().noneMatch(AssertionError.class::isInstance)
            && Arrays.stream(thrown.getSuppressed()).allMatch(SecondTry::isClientTimeout);
    }

    /** Goes by simple names, because the packages differ between clients, and the harness depends on none of them. */
    private static boolean isTimeoutType(Throwable thrown) {
        return switch (thrown.getClass().getSimpleName()) {
            case "RemotingTimeoutException" -> true;
            // gRPC makes this message itself, and puts the status code first.
            case "StatusRuntimeException", "StatusException" -> thrown.getMessage().startsWith("DEADLINE_EXCEEDED");
            default -> false;
        };
    }

    @Override
    public void testPlanExecutionStarted(TestPlan plan) {
        watcher = Stalls.watching(folder.resolve("synced"));
    }

    @Override
    public void executionStarted(TestIdentifier test) {
        starts.put(test, Instant.now());
    }

    @Override
    public void executionFinished(TestIdentifier test, TestExecutionResult result) {
        if (result.getStatus() == TestExecutionResult.Status.FAILED) {
            Throwable thrown = result.getThrowable().orElseGet(AssertionError::new);
            failures.add(new Failure(test.getUniqueId(), thrown, starts.get(test), Instant.now()));
        }
    }

    @Override
    public void testPlanExecutionFinished(TestPlan plan) {
        List<Stall> stalls = watcher.stop();
        stalls.forEach(stall -> System.out.println("The machine stalled: " + stall));
        List<String> excuses = excuses(List.copyOf(failures), stalls);
        if (!excuses.isEmpty()) {
            try {
                Files.write(folder.resolve("excused"), excuses);
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }
    }
}
