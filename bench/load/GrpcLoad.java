import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.BitSet;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;

/**
 * Sends 1 KiB messages with the official gRPC SDK in plaintext, then receives them 32 a call and acknowledges each.
 * Its argument is the number of runs.
 */
final class GrpcLoad {
    private static final ClientServiceProvider SDK = ClientServiceProvider.loadService();
    private static final String TOPIC = "grpc";
    private static final int IN_FLIGHT = 512;
    private static final int BATCH = 32;
    /** Longer than the benchmark, so that no lease runs out. */
    private static final Duration INVISIBLE = Duration.ofMinutes(10);
    /** The warm-up ends at whichever comes first. */
    private static final int WARM_UP_MESSAGES = 300_000;
    private static final int WARM_UP_SECONDS = 60;
    private static final int SEND_SECONDS = 4;
    private static final int PATIENCE_SECONDS = 60;

    private final Semaphore window = new Semaphore(IN_FLIGHT);
    /** The numbers of the messages that were acknowledged by the server, and not yet received. */
    private final BitSet awaited = new BitSet();
    private final Producer producer;
    private final SimpleConsumer consumer;
    private int sent;

    private GrpcLoad() throws Exception {
        new RemotingLoad(TOPIC).shutdown();
        ClientConfiguration server = ClientConfiguration.newBuilder().setEndpoints("127.0.0.1:8081").enableSsl(false)
            .setRequestTimeout(Duration.ofSeconds(30)).build();
        producer = SDK.newProducerBuilder().setClientConfiguration(server).setTopics(TOPIC).build();
        consumer = SDK.newSimpleConsumerBuilder().setClientConfiguration(server).setConsumerGroup(RemotingLoad.GROUP)
            .setSubscriptionExpressions(Map.of(TOPIC, FilterExpression.SUB_ALL))
            .setAwaitDuration(Duration.ofSeconds(5)).build();
    }

    public static void main(String[] arguments) {
        int status = 1;
        try {
            GrpcLoad load = new GrpcLoad();
            long warm = System.nanoTime() + Duration.ofSeconds(WARM_UP_SECONDS).toNanos();
            while (load.sent < WARM_UP_MESSAGES && System.nanoTime() < warm) {
                load.send(SEND_SECONDS / 2);
                load.receive();
            }
            for (int run = 0; run < Integer.parseInt(arguments[0]); run++) {
                new ProcessBuilder("sync", "-f", ".").start().waitFor();
                System.out.println(load.send(SEND_SECONDS));
                System.out.println(load.receive());
            }
            status = 0;
        } catch (Exception e) {
            e.printStackTrace();
        }
        System.exit(status);
    }

    private String send(int seconds) throws InterruptedException {
        byte[] body = RemotingLoad.body();
        Meter meter = new Meter();
        while (meter.seconds() < seconds) {
            // A batch at a time, so that this thread is not woken for each answer.
            window.acquire(BATCH);
            for (int i = 0; i < BATCH; i++) {
                int number = sent++;
                ByteBuffer.wrap(body).putInt(number);
                producer.sendAsync(SDK.newMessageBuilder().setTopic(TOPIC).setTag("TagA").setBody(body.clone()).build())
                    .whenComplete((receipt, error) -> {
                        if (error == null) {
                            mark(number, true);
                        } else {
                            meter.refused(error);
                        }
                        window.release();
                    });
            }
        }
        drain();
        return meter.stop("send", awaited.cardinality());
    }

    /** Never asks for more than is left, so that no call is still waiting at the end. */
    private String receive() throws InterruptedException {
        int count = awaited.cardinality();
        AtomicInteger unasked = new AtomicInteger(count);
        Meter meter = new Meter();
        while (unasked.get() > 0 && meter.seconds() < PATIENCE_SECONDS) {
            int asked = Math.min(BATCH, unasked.get());
            window.acquire(asked);
            unasked.addAndGet(-asked);
            consumer.receiveAsync(asked, INVISIBLE).whenComplete((batch, error) -> {
                if (error != null) {
                    meter.refused(error);
                }
                List<MessageView> messages = error == null ? batch : List.of();
                messages.forEach(message -> acknowledge(message, meter));
                unasked.addAndGet(asked - messages.size());
                window.release(asked - messages.size());
            });
            if (unasked.get() <= 0) {
                drain();
            }
        }
        drain();
        int missing = awaited.cardinality();
        awaited.clear();
        meter.note("missing", missing);
        return meter.stop("receive", count - missing);
    }

    private void acknowledge(MessageView message, Meter meter) {
        meter.note("repeated", mark(message.getBody().getInt(), false) ? 0 : 1);
        consumer.ackAsync(message).whenComplete((done, error) -> {
            if (error != null) {
                meter.refused(error);
            }
            window.release();
        });
    }

    /** Returns whether that changed anything. */
    private synchronized boolean mark(int number, boolean waiting) {
        boolean changed = awaited.get(number) != waiting;
        awaited.set(number, waiting);
        return changed;
    }

    private void drain() throws InterruptedException {
        window.acquire(IN_FLIGHT);
        window.release(IN_FLIGHT);
    }
}
