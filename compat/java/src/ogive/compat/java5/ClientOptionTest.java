package ogive.compat.java5;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import ogive.compat.harness.Await;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.common.compression.CompressionType;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Options that the 4.x client lacks. */
class ClientOptionTest extends Scenario {
    @ParameterizedTest
    @EnumSource(names = {"LZ4", "ZSTD"})
    void compressionTypeIsKept(CompressionType type) throws Exception {
        createTopic(1);
        producer.setCompressType(type);
        String body = "compress me ".repeat(10_000);
        send(body);
        assertTrue(consume().await(body).message().getStoreSize() < body.length() / 10);
    }

    @Test
    void upperBoundaryFindsTheEndOfBatch() throws Exception {
        createTopic(1);
        producer.send(numbered("batch", 5).stream().map(this::message).toList());
        long afterBatch = Await.freshMillis();
        send("last");
        assertEquals(4, admin.searchUpperBoundaryOffset(queue(0), afterBatch));
    }
}
