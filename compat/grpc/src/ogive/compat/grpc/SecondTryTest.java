package ogive.compat.grpc;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import ogive.compat.harness.Await;
import ogive.compat.harness.SecondTry;
import ogive.compat.harness.SecondTry.Failure;
import ogive.compat.harness.Stalls;
import ogive.compat.harness.Stalls.Stall;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.remoting.exception.RemotingConnectException;
import org.apache.rocketmq.remoting.exception.RemotingTimeoutException;
import org.apache.rocketmq.shaded.io.grpc.Status;
import org.junit.jupiter.api.Test;

/** The harness's rule for a second try. It is tested here because this suite has the exceptions of both clients. */
class SecondTryTest {
    private static final Exception TIMEOUT = new RemotingTimeoutException("broker", 3000);
    /** Every test here runs from second 10 to second 20. */
    private static final Stall STALL = stall(12, 16);

    @Test
    void timeoutDuringStallIsExcusedByThatStall() {
        assertEquals(List.of(id("SendTest") + "\ta client timed out, and a step took 4000 ms, from " + at(12)),
            SecondTry.excuses(List.of(failure("SendTest", TIMEOUT)), List.of(stall(1, 5), STALL)));
    }

    @Test
    void timeoutMayBeWrappedOrComeFromGrpc() {
        assertTrue(isExcused(new MQClientException("send failed", TIMEOUT), STALL));
        assertTrue(isExcused(new ExecutionException(Status.DEADLINE_EXCEEDED.asRuntimeException()), STALL));
    }

    @Test
    void timeoutNeedsStallThatOverlapsItsTest() {
        assertFalse(isExcused(TIMEOUT));
        assertFalse(isExcused(TIMEOUT, stall(5, 9), stall(21, 25)));
        assertTrue(isExcused(TIMEOUT, stall(7, 11)));
        assertTrue(isExcused(TIMEOUT, stall(19, 23)));
    }

    @Test
    void stallExcusesNoOtherFailure() {
        Throwable wrongValue = assertThrows(AssertionError.class, () -> assertEquals(1, 2));
        Throwable ownWait = assertThrows(AssertionError.class, () -> Await.eventually(Duration.ZERO, () -> {
            throw TIMEOUT;
        }));
        Throwable alsoWrongInCleanUp = new RemotingTimeoutException("broker", 3000);
        alsoWrongInCleanUp.addSuppressed(wrongValue);
        for (Throwable thrown : List.of(wrongValue, ownWait, new ExecutionException(ownWait), alsoWrongInCleanUp,
                new TimeoutException("JUnit's limit"), new RemotingConnectException("broker"),
                new IllegalStateException(TIMEOUT.toString()),
                Status.INTERNAL.withDescription("DEADLINE_EXCEEDED").asRuntimeException())) {
            assertFalse(isExcused(thrown, STALL), thrown::toString);
        }
    }

    @Test
    void oneFailureWithoutExcuseFailsTheSuite() {
        List<Failure> failures = List.of(failure("SendTest", TIMEOUT), failure("PushTest", new AssertionError()));
        assertEquals(List.of(), SecondTry.excuses(failures, List.of(STALL)));
    }

    @Test
    void faultCrashAndUpgradeTestsAreNeverExcused() {
        for (String name : List.of("FaultTest", "CrashTest", "UpgradeTest")) {
            assertEquals(List.of(), SecondTry.excuses(List.of(failure(name, TIMEOUT)), List.of(STALL)), name);
        }
    }

    @Test
    void watcherReportsStallThatIsUnderWayWhenItStops() {
        Stalls watcher = new Stalls(() -> Thread.sleep(Stalls.LONG_ENOUGH.toMillis() + 1));
        assertTrue(watcher.stop().stream().anyMatch(stall -> stall.step().contains("sync")));
    }

    private static boolean isExcused(Throwable thrown, Stall... stalls) {
        return !SecondTry.excuses(List.of(failure("SendTest", thrown)), List.of(stalls)).isEmpty();
    }

    private static Failure failure(String testClass, Throwable thrown) {
        return new Failure(id(testClass), thrown, at(10), at(20));
    }

    private static String id(String testClass) {
        return "[engine:junit-jupiter]/[class:ogive.compat.some." + testClass + "]/[method:test()]";
    }

    private static Stall stall(int fromSecond, int toSecond) {
        return new Stall("a step", at(fromSecond), at(toSecond));
    }

    private static Instant at(int second) {
        return Instant.ofEpochSecond(second);
    }
}
