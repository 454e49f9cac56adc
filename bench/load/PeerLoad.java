import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.StandardSocketOptions;
import java.nio.ByteBuffer;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.SocketChannel;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;

/**
 * {@code ogive bench send} for Kafka and NATS: one thread copies ready-made requests to every connection, and writes
 * many at once. Arguments: {@code kafka|nats WARM_UPS RUNS send [--OPTION N]...}, with the options of that command.
 */
final class PeerLoad {
    static final int QUEUES = 16;
    private static final int PATIENCE_MILLIS = 30_000;

    /** A topic that exists for one run. */
    interface Topic {
        int port();

        /** What a connection sends first. */
        byte[] greeting(int connection);

        byte[] request(int connection, int queue, byte[] body, int batch);

        /** Takes the whole replies from the buffer, and returns how many requests they answer. */
        int replies(ByteBuffer in, ByteBuffer out, Meter meter);

        /** Removes it, and returns how many messages it held. */
        long remove() throws IOException;
    }

    private final Map<String, Integer> options = new TreeMap<>(Map.of("--connections", 4, "--in-flight", 64,
        "--size", 1024, "--batch", 1, "--count", Integer.MAX_VALUE, "--seconds", 3));

    public static void main(String[] arguments) throws Exception {
        PeerLoad load = new PeerLoad();
        for (int i = 4; i < arguments.length; i += 2) {
            if (load.options.replace(arguments[i], Integer.parseInt(arguments[i + 1])) == null) {
                throw new IllegalArgumentException("unknown option " + arguments[i]);
            }
        }
        for (int run = -Integer.parseInt(arguments[1]); run < Integer.parseInt(arguments[2]); run++) {
            new ProcessBuilder("sync", "-f", ".").start().waitFor();
            String name = "bench" + System.nanoTime();
            String figures = load.run(arguments[0].equals("kafka") ? new KafkaTopic(name) : new NatsStream(name));
            if (run >= 0) {
                System.out.println(figures);
            }
        }
    }

    private String run(Topic topic) throws IOException, InterruptedException {
        int batch = options.get("--batch");
        int window = options.get("--in-flight");
        long wanted = options.get("--count") / batch;
        long sent = 0;
        long answered = 0;
        List<Link> links = new ArrayList<>();
        try (Selector selector = Selector.open()) {
            for (int i = 0; i < options.get("--connections"); i++) {
                links.add(new Link(topic, i, selector));
            }
            Meter meter = new Meter();
            while (answered < wanted) {
                wanted = meter.seconds() < options.get("--seconds") ? wanted : sent;
                for (Link link : links) {
                    for (; link.inFlight < window && sent < wanted; link.inFlight++) {
                        link.out.put(link.requests[(int) (sent++ % QUEUES)]);
                    }
                    link.write();
                }
                if (answered < sent && selector.select(PATIENCE_MILLIS) == 0) {
                    throw new IOException("no answer for " + PATIENCE_MILLIS + " ms");
                }
                for (SelectionKey key : selector.selectedKeys()) {
                    answered += ((Link) key.attachment()).read(topic, meter);
                }
                selector.selectedKeys().clear();
            }
            String figures = meter.stop("send", answered * batch);
            for (Link link : links) {
                link.socket.close();
            }
            long stored = topic.remove();
            if (stored != answered * batch) {
                throw new IOException(stored + " messages were stored, of " + answered * batch + ": " + figures);
            }
            return figures;
        }
    }

    private final class Link {
        private final byte[][] requests = new byte[QUEUES][];
        private final ByteBuffer in = ByteBuffer.allocateDirect(64 << 10);
        private final ByteBuffer out;
        private final SocketChannel socket;
        private final SelectionKey key;
        private int inFlight;

        Link(Topic topic, int number, Selector selector) throws IOException {
            byte[] body = new byte[options.get("--size")];
            new Random(number).nextBytes(body);
            for (int queue = 0; queue < QUEUES; queue++) {
                requests[queue] = topic.request(number, queue, body, options.get("--batch"));
            }
            out = ByteBuffer.allocateDirect(requests[QUEUES - 1].length * options.get("--in-flight") + 1024);
            out.put(topic.greeting(number));
            socket = SocketChannel.open(new InetSocketAddress("127.0.0.1", topic.port()));
            socket.setOption(StandardSocketOptions.TCP_NODELAY, true).configureBlocking(false);
            key = socket.register(selector, SelectionKey.OP_READ, this);
        }

        void write() throws IOException {
            if (out.position() > 0) {
                socket.write(out.flip());
                key.interestOps(SelectionKey.OP_READ | (out.hasRemaining() ? SelectionKey.OP_WRITE : 0));
                out.compact();
            }
        }

        int read(Topic topic, Meter meter) throws IOException {
            if (socket.read(in) < 0) {
                throw new IOException("the broker closed a connection");
            }
            int answered = topic.replies(in.flip(), out, meter);
            in.compact();
            inFlight -= answered;
            return answered;
        }
    }
}
