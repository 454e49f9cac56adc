package ogive.compat.features;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertAll;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.regex.Pattern;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.Inbox;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@SuppressWarnings("deprecation") // The pull consumer.
class FilterTest extends Scenario {
    /** Expressions, and which of the messages that {@link #sendSamples} sends each selects. */
    private static final String[][] SELECTIONS = {
        {"n = 5", "b"}, {"n <> 5", "ac"}, {"n < 5", "a"}, {"n <= 5", "ab"}, {"n > 5", "c"}, {"n >= 5", "bc"},
        {"n > -1", "abc"}, {"n = 5L", "b"}, {"n = '5'", "b"}, {"price > 1.75", "b"}, {"price < 1e2", "ab"},
        {"n BETWEEN 1 AND 5", "ab"}, {"n NOT BETWEEN 1 AND 5", "c"},
        {"s IN ('apple', 'cherry')", "a"}, {"s NOT IN ('apple')", "bc"}, {"s = 'it''s'", "c"},
        {"n IS NULL", "d"}, {"price IS NOT NULL", "ab"}, {"NOT (n = 5)", "ac"},
        {"s CONTAINS 'nan'", "b"}, {"s NOT CONTAINS 'nan'", "ac"}, {"s STARTSWITH 'app'", "a"},
        {"s NOT STARTSWITH 'app'", "bc"}, {"s ENDSWITH 'na'", "b"}, {"s NOT ENDSWITH 'na'", "ac"},
        {"fresh = TRUE", "a"}, {"fresh = FALSE", "b"}, {"TAGS = 'red'", "a"},
        {"n = 1 OR n = 5 AND s = 'banana'", "ab"}, {"(n = 1 or n = 5) and s = 'banana'", "b"},
        {"absent = 1 OR n = 10", "c"}, {"s > 1", ""}};

    @Test
    void sqlSelectsMessages() throws Exception {
        sendSamples();
        DefaultMQPullConsumer consumer = sqlPullConsumer();
        assertAll(Arrays.stream(SELECTIONS).map(selection -> () -> {
            PullResult result = consumer.pull(queue(0), MessageSelector.bySql(selection[0]), 0, 32);
            List<MessageExt> found = Objects.requireNonNullElse(result.getMsgFoundList(), List.of());
            assertEquals(selection[1], String.join("", bodies(found)), selection[0]);
        }));
    }

    @Test
    void sqlAppliesToBacklogNewMessagesAndRetries() throws Exception {
        sendSamples();
        Inbox inbox = start(sqlMember("n > 5"), new Inbox(delivery -> delivery.reconsumeTimes() > 0));
        inbox.await(2);
        send(message("small", "n", "2"));
        send(message("large", "n", "20"));
        inbox.await(4);
        inbox.expect("c", "c", "large", "large");
    }

    @ParameterizedTest
    @ValueSource(strings = {"n >", "(n = 1", "n != 1", "n > 'text'", "n BETWEEN 5 AND 1"})
    void malformedSqlIsRefused(String expression) throws Exception {
        assertEquals(23, refusal(expression).getResponseCode());
    }

    @ParameterizedTest
    @OgiveOnly("stops parsing at an unknown word, and then matches nothing")
    @ValueSource(strings = {"s LIKE 'a%'", "n + 1 = 2"})
    void sqlMustParseToItsEnd(String expression) throws Exception {
        MQClientException refusal = refusal(expression);
        assertEquals(23, refusal.getResponseCode());
        assertTrue(Pattern.compile("(column|position|offset|byte|character) [23]\\b")
            .matcher(refusal.getErrorMessage()).find(), refusal::getErrorMessage);
    }

    @Test
    @OgiveOnly("matches everything")
    void malformedSqlInPullIsRefused() throws Exception {
        sendSamples();
        DefaultMQPullConsumer consumer = sqlPullConsumer();
        assertEquals(23, assertThrows(MQBrokerException.class,
            () -> consumer.pull(queue(0), MessageSelector.bySql("n >"), 0, 32)).getResponseCode());
    }

    @Test
    @OgiveOnly("compares only hashes, and leaves the rest to the client")
    void tagsWithEqualHashesAreToldApart() throws Exception {
        createTopic(1);
        // "Aa" and "BB" have the same hash in Java.
        send(message("other", "TAGS", "BB"));
        send(message("wanted", "TAGS", "Aa"));
        // The client filters again, so ask for one message: the wrong one would leave the reply empty.
        assertEquals(List.of("wanted"), bodies(pullConsumer(group).pull(queue(0), "Aa", 0, 1).getMsgFoundList()));
    }

    @Test
    void rareMatchIsFoundBehindLongBacklog() throws Exception {
        createTopic(1);
        for (int batch = 0; batch < 20; batch++) {
            producer.send(numbered("skipped", 1000).stream().map(body -> message(body, "n", "0")).toList());
        }
        send(message("rare", "n", "1"));
        start(sqlMember("n = 1")).expect("rare");
    }

    private void sendSamples() throws Exception {
        createTopic(1);
        sendSample("a", Map.of("n", "1", "s", "apple", "price", "1.5", "fresh", "true", "TAGS", "red"));
        sendSample("b", Map.of("n", "5", "s", "banana", "price", "2.0", "fresh", "false", "TAGS", "yellow"));
        sendSample("c", Map.of("n", "10", "s", "it's"));
        sendSample("d", Map.of());
    }

    private void sendSample(String body, Map<String, String> properties) throws Exception {
        Message message = message(body);
        properties.forEach((name, value) -> MessageAccessor.putProperty(message, name, value));
        send(message);
    }

    /** The client refuses SQL until a heartbeat's reply has told it the broker's version. */
    private DefaultMQPullConsumer sqlPullConsumer() throws MQClientException {
        DefaultMQPullConsumer consumer = pullConsumer(group);
        eventually(() -> consumer.pull(queue(0), MessageSelector.bySql("n = 1"), 0, 1));
        return consumer;
    }

    private DefaultMQPushConsumer sqlMember(String expression) throws MQClientException {
        DefaultMQPushConsumer consumer = member();
        consumer.subscribe(topic, MessageSelector.bySql(expression));
        return consumer;
    }

    private MQClientException refusal(String expression) throws Exception {
        createTopic(1);
        DefaultMQPushConsumer consumer = sqlMember(expression);
        closeLater(consumer::shutdown);
        return assertThrows(MQClientException.class, () -> start(consumer));
    }
}
