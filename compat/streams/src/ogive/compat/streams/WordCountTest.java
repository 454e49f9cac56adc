package ogive.compat.streams;

import static java.nio.charset.StandardCharsets.UTF_8;
import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ConcurrentHashMap;
import ogive.compat.harness.Server;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.streams.core.RocketMQStream;
import org.apache.rocketmq.streams.core.function.ValueMapperAction;
import org.apache.rocketmq.streams.core.rstream.StreamBuilder;
import org.apache.rocketmq.streams.core.util.Pair;
import org.junit.jupiter.api.Test;

/** Streams shuffles the words through a static topic, and keeps the counts in another. It creates both. */
class WordCountTest {
    private static final String LINES = "lines";

    private final Map<String, Integer> counts = new ConcurrentHashMap<>();

    @Test
    void wordsAreCounted() throws Exception {
        Server server = Server.shared();
        DefaultMQProducer producer = new DefaultMQProducer("writer");
        producer.setNamesrvAddr(server.nameServerAddress());
        producer.setSendMsgTimeout(20_000);
        producer.setDefaultTopicQueueNums(1);
        producer.start();
        eventually(() -> producer.fetchPublishMessageQueues("TBW102"));
        producer.send(line("ready"));
        eventually(() -> producer.fetchPublishMessageQueues(LINES));

        RocketMQStream job = wordCount(server.nameServerAddress());
        job.start();
        try {
            // The job starts at the topic's end.
            eventually(() -> {
                producer.send(line("ready"));
                assertTrue(counts.containsKey("ready"));
            });
            producer.send(line("to be or not to be"));
            producer.send(line("to do"));
            Map.of("to", 3, "be", 2, "or", 1, "not", 1, "do", 1)
                .forEach((word, count) -> eventually(() -> assertEquals(count, counts.get(word), word)));
        } finally {
            job.stop();
            producer.shutdown();
        }
    }

    private static Message line(String text) {
        return new Message(LINES, text.getBytes(UTF_8));
    }

    private RocketMQStream wordCount(String nameServer) {
        // The job's name is also that of its folder in /tmp/rocksdb, which runs at the same time must not share.
        StreamBuilder builder = new StreamBuilder("wordCount" + System.nanoTime());
        ValueMapperAction<String, List<String>> words = line -> List.of(line.split(" "));
        builder.source(LINES, body -> new Pair<Void, String>(null, new String(body, UTF_8)))
            .flatMap(words)
            .keyBy(word -> word)
            .count()
            .sink("counts", (word, count) -> {
                counts.put(word, count);
                return (word + " " + count).getBytes(UTF_8);
            });
        Properties properties = new Properties();
        properties.put(MixAll.NAMESRV_ADDR_PROPERTY, nameServer);
        return new RocketMQStream(builder.build(), properties);
    }
}
