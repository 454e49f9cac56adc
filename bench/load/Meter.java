import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.channels.ClosedByInterruptException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;

/** One stretch of a workload, printed as the line of JSON that {@code ogive bench --json} would print for it. */
final class Meter {
    private static final ProcessHandle BROKER = ProcessHandle.of(Long.getLong("broker")).orElseThrow();
    private static final Duration SAMPLE_EVERY = Duration.ofMillis(50);

    private final Map<String, Long> problems = new ConcurrentHashMap<>();
    private final long began = System.nanoTime();
    private final double brokerCpu = cpuSeconds(BROKER);
    private final double ownCpu = cpuSeconds(ProcessHandle.current());
    private final Thread sampler = new Thread(this::sample);
    private long peakKib;

    Meter() {
        sampler.setDaemon(true);
        sampler.start();
    }

    double seconds() {
        return (System.nanoTime() - began) / 1e9;
    }

    void note(String problem, long times) {
        if (times != 0) {
            problems.merge(problem, times, Long::sum);
        }
    }

    /** Counts a failed request, and prints the cause of the first. */
    void refused(Object cause) {
        if (problems.merge("refused", 1L, Long::sum) == 1) {
            System.err.println("the first refusal: " + cause);
        }
    }

    String stop(String name, long messages) throws InterruptedException {
        double seconds = seconds();
        double cpu = cpuSeconds(BROKER) - brokerCpu;
        sampler.interrupt();
        sampler.join();
        return String.format(Locale.ROOT, """
            {"name":"%s","messages":%d,"seconds":%f,"per_second":%f,"per_cpu_second":%s,"broker_cpu_seconds":%f,\
            "broker_peak_mib":%f,"generator_cpu_seconds":%f,"problems":{%s}}""",
            name, messages, seconds, messages / seconds, cpu > 0 ? messages / cpu : null, cpu, peakKib / 1024.0,
            cpuSeconds(ProcessHandle.current()) - ownCpu, problems.entrySet().stream()
                .map(entry -> "\"" + entry.getKey() + "\":" + entry.getValue()).collect(Collectors.joining(",")));
    }

    private static double cpuSeconds(ProcessHandle process) {
        return process.info().totalCpuDuration().orElseThrow().toNanos() / 1e9;
    }

    /** The kernel keeps no peak of the memory that no file backs. */
    private void sample() {
        Path status = Path.of("/proc/" + BROKER.pid() + "/status");
        try {
            while (true) {
                peakKib = Math.max(peakKib, Files.readAllLines(status).stream()
                    .filter(line -> line.startsWith("RssAnon:") || line.startsWith("RssShmem:"))
                    .mapToLong(line -> Long.parseLong(line.split("\\s+")[1])).sum());
                Thread.sleep(SAMPLE_EVERY.toMillis());
            }
        } catch (InterruptedException | ClosedByInterruptException stopped) {
            Thread.currentThread().interrupt();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
