package ogive.compat.harness;

import static org.junit.jupiter.api.Assertions.assertFalse;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;

/** A name server and the broker {@code broker-a}, on ports of their own. */
public final class Server implements AutoCloseable {
    public static final String BROKER_NAME = "broker-a";

    /** Short waits and small segments. Retries use the delay levels from the third on. */
    static final List<String> QUICK = List.of(
        "messageDelayLevel=1s 2s 1s 2s 3s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 1s 4s",
        "transactionTimeOut=1000", "transactionCheckInterval=1000", "mappedFileSizeCommitLog=16777216",
        "diskSpaceWarningLevelRatio=99", "syncFlushTimeout=15000");

    /** What makes a broker that reads Apache's defaults equal to plain {@code ogive}, and calm on a busy machine. */
    static final List<String> LIKE_PLAIN_OGIVE = List.of(
        "brokerName=" + BROKER_NAME, "enablePropertyFilter=true", "recallMessageEnable=true", "traceTopicEnable=true",
        "timerMaxDelaySec=31536000", "brokerFastFailureEnable=false", "osPageCacheBusyTimeOutMills=60000",
        "transactionOpBatchInterval=100", "maxHashSlotNum=100000", "maxIndexNum=1000000", "enableLmq=true",
        "enableMultiDispatch=true");

    static final AtomicInteger PORTS = new AtomicInteger(20_000);
    private static Server shared;

    private final int nameServerPort = PORTS.addAndGet(10);
    private final int brokerPort = nameServerPort + 5;
    private final int grpcPort = nameServerPort + 7;
    private final int proxyPort = nameServerPort + 1;
    private final List<Child> processes = new ArrayList<>();
    private final Path folder;
    private final String host;
    private String toolsFile = "";
    private Child proxy;

    private Server(String name, String host) throws IOException {
        this.folder = Child.newFolder(name);
        this.host = host;
    }

    /** The server for tests that neither stop it nor need other settings. It ends with the JVM. */
    public static synchronized Server shared() throws IOException {
        if (shared == null) {
            shared = start("shared", "127.0.0.1");
            Runtime.getRuntime().addShutdownHook(new Thread(shared::close));
        }
        return shared;
    }

    /**
     * Starts the implementation under test: plain {@code ogive}, or Apache's two processes.
     * A setting is {@code KEY=VALUE}, or {@code KEY=} for the server's own default.
     */
    public static Server start(String name, String host, String... settings) throws IOException {
        Server server = new Server(name, host);
        if (Implementation.UNDER_TEST == Implementation.OGIVE) {
            server.startPlainOgive(settings);
        } else {
            server.startApart(Implementation.APACHE, Implementation.APACHE, settings);
        }
        return server;
    }

    /** Starts the name server and the broker as two processes. */
    public static Server start(Implementation nameServer, Implementation broker, String... settings)
        throws IOException {
        Server server = new Server(nameServer + "-" + broker, "127.0.0.1");
        server.startApart(nameServer, broker, settings);
        return server;
    }

    private void startPlainOgive(String... settings) throws IOException {
        List<String> command = new ArrayList<>(List.of(Implementation.OGIVE_BINARY, "--data", store().toString(),
            "--listen", host, "--set", "namesrvListenPort=" + nameServerPort, "--set", "grpcServerPort=" + grpcPort));
        brokerSettings(List.of(), settings)
            .forEach((key, value) -> command.addAll(List.of("--set", key + "=" + value)));
        processes.add(new Child(folder, command, "ready"));
    }

    private void startApart(Implementation nameServer, Implementation broker, String... settings) throws IOException {
        processes.add(nameServer.startNameServer(folder, Map.of("bindAddress", host,
            "listenPort", "" + nameServerPort, "kvConfigPath", folder.resolve("kvConfig.json").toString())));
        Map<String, String> all = brokerSettings(LIKE_PLAIN_OGIVE, settings);
        all.putAll(Map.of("bindAddress", host, "brokerIP1", host, "brokerIP2", host,
            "haListenPort", "" + (brokerPort + 1), "namesrvAddr", nameServerAddress(),
            "storePathRootDir", store().toString()));
        processes.add(broker.startBroker(folder, all));
    }

    private Map<String, String> brokerSettings(List<String> base, String... own) {
        Map<String, String> settings = new HashMap<>(Map.of("listenPort", "" + brokerPort));
        Stream.of(QUICK, base, List.of(own)).flatMap(List::stream).map(setting -> setting.split("=", 2))
            .forEach(pair -> settings.put(pair[0], pair[1]));
        settings.values().removeIf(String::isEmpty);
        return settings;
    }

    public Path store() {
        return folder.resolve("store");
    }

    private String address(int port) {
        return (host.contains(":") ? "[" + host + "]" : host) + ":" + port;
    }

    public String nameServerAddress() {
        return address(nameServerPort);
    }

    public String brokerAddress() {
        return address(brokerPort);
    }

    /** Where the gRPC SDKs connect. Apache needs its proxy for that. */
    public String grpcAddress() throws IOException {
        return Implementation.UNDER_TEST == Implementation.APACHE ? proxyGrpcAddress() : address(grpcPort);
    }

    /** The gRPC port of Apache's proxy in front of this server. The first call starts the proxy. */
    public String proxyGrpcAddress() throws IOException {
        startProxy();
        return address(proxyPort);
    }

    /** Its Remoting port, which clients take for their name server. */
    public String proxyRemotingAddress() throws IOException {
        startProxy();
        return address(proxyPort + 1);
    }

    private synchronized void startProxy() throws IOException {
        if (proxy == null) {
            proxy = ApacheProxy.start(folder, nameServerAddress(), proxyPort);
            processes.add(0, proxy);
        }
    }

    public int brokerPort() {
        return brokerPort;
    }

    /** The broker's process, which in plain {@code ogive} is the name server's too. */
    public Child broker() {
        return processes.get(processes.size() - 1);
    }

    /** Kills the broker with SIGKILL, and starts it again on the same data. */
    public void crash() throws IOException {
        broker().kill();
        broker().start();
    }

    /** Has an Ogive broker with this data take the place of the broker, which has ended. */
    public void replaceBroker(Path data) throws IOException {
        processes.add(Implementation.OGIVE.startBroker(Child.newFolder("successor"), brokerSettings(List.of(),
            "bindAddress=" + host, "namesrvAddr=" + nameServerAddress(), "storePathRootDir=" + data,
            "brokerName=" + BROKER_NAME, "recallMessageEnable=true")));
    }

    /** Has mqadmin sign its requests as this user from now on. */
    public void signIn(String user, String password) {
        toolsFile = "accessKey: %s%nsecretKey: %s%n".formatted(user, password);
    }

    /** Runs Apache's mqadmin with arguments split at spaces, and returns what it printed. */
    public String mqadmin(String format, Object... values) throws IOException {
        String printed = mqadminMayFail(format, values);
        assertFalse(printed.contains("\tat "), printed);
        return printed;
    }

    /** The same, for a command that may print a stack trace, which is mqadmin's only sign of failure. */
    public String mqadminMayFail(String format, Object... values) throws IOException {
        return Mqadmin.run(nameServerAddress(), toolsFile, format.formatted(values));
    }

    /** Ends the processes and deletes their data. Their logs stay. */
    @Override
    public void close() {
        processes.forEach(Child::kill);
        try (Stream<Path> files = Files.walk(store())) {
            files.sorted(Comparator.reverseOrder()).forEach(file -> file.toFile().delete());
        } catch (IOException e) {
            throw new AssertionError("cannot delete " + store(), e);
        }
    }
}
