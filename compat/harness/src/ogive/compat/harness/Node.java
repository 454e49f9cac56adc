package ogive.compat.harness;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Stream;

/** A name server or broker of a cluster, from the implementation under test, on ports or an address of its own. */
public final class Node implements AutoCloseable {
    /** Keeps a busy machine from changing a group's leader behind a test's back. */
    public static final String SLOW_ELECTIONS = "electionTimeout=3000";
    private static final int USUAL_PORT = 10911;

    /** What the disk of a node {@link #withFaultyDisk} does with writes. */
    public enum Disk { SOUND, STALL, FAIL, FULL }

    private final String role;
    private final String name;
    private final String host;
    private final int port;
    private final Path folder;
    private final Map<String, String> settings = new HashMap<>();
    private List<String> launcher = List.of();
    private List<String> flags = List.of();
    private List<String> variables = List.of();
    private boolean isReleased;
    private Child process;

    private Node(String role, String test, String name, String host, int port) throws IOException {
        this.role = role;
        this.name = name;
        this.host = host;
        this.port = port;
        this.folder = Child.newFolder(test + "-" + name);
    }

    private Node(String role, String test, String name, String host) throws IOException {
        this(role, test, name, host, Server.PORTS.addAndGet(10));
        // The test's own networks are not private ones.
        set("bindAddress=" + host, "listenPort=" + port, "trustedNetworks=192.0.2.0/24;198.18.0.0/16");
    }

    /** Plain {@code ogive}, on the usual ports of an address that it has to itself. */
    public static Node plain(String test, String name, String host) throws IOException {
        Node node = new Node("plain", test, name, host, USUAL_PORT);
        Server.QUICK.forEach(node::set);
        return node.set("bindAddress=" + host, "storePathRootDir=" + node.store());
    }

    public static Node nameServer(String test, String host) throws IOException {
        Node node = new Node("namesrv", test, "namesrv", host);
        return node.set("kvConfigPath=" + node.folder.resolve("kvConfig.json"), "scanNotActiveBrokerInterval=200");
    }

    /** A master of {@code broker-a}, until it is told otherwise. */
    public static Node broker(String test, String name, String host) throws IOException {
        Node node = new Node("broker", test, name, host);
        Server.QUICK.forEach(node::set);
        if (Implementation.UNDER_TEST == Implementation.APACHE) {
            Server.LIKE_PLAIN_OGIVE.forEach(node::set);
        }
        return node.set("brokerName=" + Server.BROKER_NAME, "brokerIP1=" + host, "brokerIP2=" + host,
            "haListenPort=" + node.replicationPort(), "storePathRootDir=" + node.store());
    }

    /** Takes settings for the next start, as {@code KEY=VALUE}, or {@code KEY=} for the server's own default. */
    public Node set(String... pairs) {
        for (String pair : pairs) {
            String[] parts = pair.split("=", 2);
            settings.put(parts[0], parts[1]);
        }
        settings.values().removeIf(String::isEmpty);
        return this;
    }

    /** Makes an Ogive broker serve gRPC. Apache's ignores the setting. */
    public Node withGrpc() {
        return set("grpcServerPort=" + (port + 2));
    }

    public String grpcAddress() {
        return host + ":" + (port + 2);
    }

    /** Starts it through a command that replaces itself with its arguments, such as {@code env} or {@code nsenter}. */
    public Node through(List<String> command) {
        launcher = command;
        return this;
    }

    /** Lets {@link #setDisk} work, from its next start on. */
    public Node withFaultyDisk() {
        variables = List.of("env", "LD_PRELOAD=" + System.getProperty("compat.faultyDisk"),
            "FAULTY_DISK=" + folder.resolve("disk"));
        return this;
    }

    public void setDisk(Disk state) throws IOException {
        Files.writeString(folder.resolve("disk"), state.name().toLowerCase(Locale.ROOT));
    }

    /** Whether its next start is of the last release of Ogive, in place of the binary under test. */
    public Node released(boolean released) {
        isReleased = released;
        return this;
    }

    public Node flags(String... arguments) {
        flags = List.of(arguments);
        return this;
    }

    /** Does not wait for it to serve, since it may need other nodes for that. */
    public Node start() throws IOException {
        List<String> command = new ArrayList<>(launcher);
        command.addAll(variables);
        Implementation implementation = isReleased ? Implementation.RELEASED_OGIVE : Implementation.UNDER_TEST;
        command.addAll(implementation.command(folder, role, settings));
        command.addAll(flags);
        process = new Child(folder, command, "");
        return this;
    }

    public Child process() {
        return process;
    }

    public void kill() {
        process.kill();
    }

    /** Returns once every thread has stopped. They run on until one of them is scheduled to take the signal. */
    public void freeze() throws IOException, InterruptedException {
        signal("STOP");
        Await.eventually(() -> {
            try (Stream<Path> threads = Files.list(Path.of("/proc/" + process.pid() + "/task"))) {
                for (Path thread : threads.toList()) {
                    assertTrue(Files.readString(thread.resolve("status")).contains("(stopped)"), thread + " runs");
                }
            }
        });
    }

    public void thaw() throws IOException, InterruptedException {
        signal("CONT");
    }

    private void signal(String signal) throws IOException, InterruptedException {
        Child.run("sh", "-c", "kill -s " + signal + " " + process.pid());
    }

    /** Kills it and deletes its data. Its logs stay. */
    public void wipe() throws IOException, InterruptedException {
        if (process != null) {
            kill();
        }
        Child.run("rm", "-rf", store().toString());
    }

    public Path store() {
        return folder.resolve("store");
    }

    public String name() {
        return name;
    }

    public String host() {
        return host;
    }

    /** Where clients reach it. */
    public String address() {
        return host + ":" + port;
    }

    public int replicationPort() {
        return port + 1;
    }

    /** Where the other brokers of its group reach it. */
    public String replicationAddress() {
        return host + ":" + replicationPort();
    }

    @Override
    public String toString() {
        return name + " at " + address();
    }

    @Override
    public void close() {
        try {
            wipe();
        } catch (IOException | InterruptedException e) {
            throw new AssertionError("cannot delete " + store(), e);
        }
    }
}
