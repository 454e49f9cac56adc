package ogive.compat.grpc;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.time.Duration;
import java.util.List;
import ogive.compat.harness.OgiveOnly;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class FilterTest extends GrpcScenario {
    @BeforeEach
    void createTheTopic() throws Exception {
        createTopic(1);
    }

    @Test
    void tagsAreComparedAsStrings() throws Exception {
        publish(draft("untagged"));
        // "Aa" and "BB" have the same hash.
        for (String tag : List.of("BB", "Aa", "other", "last")) {
            publish(draft(tag).setTag(tag));
        }
        expect(simpleConsumer(new FilterExpression("Aa || last")), "Aa", "last");
    }

    @Test
    void sqlSelectsByProperty() throws Exception {
        publish(draft("none"));
        for (String amount : List.of("5", "50", "7", "70")) {
            publish(draft(amount).addProperty("amount", amount));
        }
        expect(simpleConsumer(sql("amount > 10")), "50", "70");
    }

    @Test
    @OgiveOnly("answers with an internal error")
    void badSqlIsNamedAsTheCause() {
        assertRefused(40010, () -> simpleConsumer(sql("amount >")).receive(1, LONG));
    }

    @Test
    @OgiveOnly("scans a part of the backlog for each receive")
    void firstReceiveFindsMatchBehindBacklog() throws Exception {
        for (int i = 0; i < 20; i++) {
            producer.send(numbered("chaff", 1000).stream().map(this::message).toList());
        }
        publish(draft("needle").setTag("rare"));
        SimpleConsumer patient = simpleConsumer(group, topic, new FilterExpression("rare"), Duration.ofSeconds(20));
        assertEquals(List.of("needle"), texts(patient.receive(32, LONG)));
    }

    private static FilterExpression sql(String expression) {
        return new FilterExpression(expression, FilterExpressionType.SQL92);
    }
}
