package ogive.compat.grpc;

import java.io.IOException;
import java.lang.reflect.Method;
import ogive.compat.harness.OgiveOnly;
import org.apache.rocketmq.client.apis.ClientConfigurationBuilder;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.junit.jupiter.api.Test;

/** An SDK that signs its calls, against a server that insists on that and on TLS. */
@OgiveOnly("5.x ignores aclEnable")
class AccessTest extends GrpcScenario {
    private String password = "12345678";

    @Override
    protected void deploy(Method test) throws IOException {
        server = guardedServer(password);
    }

    @Override
    ClientConfigurationBuilder connection() throws IOException {
        return super.connection().setCredentialProvider(new StaticSessionCredentialsProvider("shop", password));
    }

    @Test
    void grantsForTopicAndGroupAreEnoughAndGoNoFurther() throws Exception {
        publish(draft("hello"));
        expect(simpleConsumer(), "hello");
        assertRefused(40300, () -> publish(draft("hello").setTopic("payroll")));
    }
}
