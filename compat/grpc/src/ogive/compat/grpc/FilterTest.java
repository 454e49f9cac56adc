package ogive.compat.grpc;

import java.util.List;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class FilterTest extends GrpcScenario {
    @BeforeEach
    void createTheTopic() throws Exception {
        createTopic(1);
    }

    @Test
    void sqlSelectsByProperty() throws Exception {
        publish(draft("none"));
        for (String amount : List.of("5", "50", "7", "70")) {
            publish(draft(amount).addProperty("amount", amount));
        }
        expect(simpleConsumer(sql("amount > 10")), "50", "70");
    }

    private static FilterExpression sql(String expression) {
        return new FilterExpression(expression, FilterExpressionType.SQL92);
    }
}
