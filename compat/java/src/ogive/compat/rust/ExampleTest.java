package ogive.compat.rust;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.nio.file.Path;
import java.util.List;
import ogive.compat.harness.Child;
import ogive.compat.support.Inbox;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;

/** Runs the Rust client's examples, and reads what they send with the Java client. */
class ExampleTest extends Scenario {
    static String example(String name) {
        return Path.of(System.getProperty("compat.examples"), name).toString();
    }

    @Test
    void javaReadsAndFindsWhatRustSends() throws Exception {
        for (String name : List.of("admin", "producer", "transaction", "pull", "request_reply", "blocking")) {
            // They keep the client's default timeout of 3 s, and the broker checks a transaction after 1 s.
            eventually(() -> Child.run("env", "NAMESRV_ADDR=" + server.nameServerAddress(), example(name)));
        }
        topic = "orders";
        Inbox inbox = consume();
        inbox.awaitAll(List.of("order 99", "shipped", "order 109", "order 110", "order 111", "2 apples"));
        MessageExt first = inbox.await("order 1").message();
        assertEquals(List.of("paid", "order-1"), List.of(first.getTags(), first.getKeys()));
        eventually(() -> assertEquals("order 1", body(admin.viewMessage(topic, first.getMsgId()))));
    }
}
