package ogive.compat.grpc;

import static org.junit.jupiter.api.Assertions.assertThrows;

import java.io.IOException;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Path;
import ogive.compat.harness.Child;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.harness.Server;
import org.apache.rocketmq.client.apis.ClientConfigurationBuilder;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.junit.jupiter.api.Test;

/** An SDK that signs its calls, against a server that insists on that and on TLS. */
@OgiveOnly("5.x ignores aclEnable")
class AccessTest extends GrpcScenario {
    private String password = "12345678";

    @Override
    protected void deploy(Method test) throws IOException {
        Path file = Files.writeString(Child.newFolder("acl").resolve("plain_acl.yml"), """
            accounts:
              - accessKey: shop
                secretKey: %s
                topicPerms: ['%s=PUB|SUB']
                groupPerms: ['%s=SUB']
            """.formatted(password, topic, group));
        server = closeLater(Server.start(topic, "127.0.0.1", "aclEnable=true", "aclFile=" + file,
            "tls.server.mode=enforcing"));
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

    @Test
    void wrongPasswordIsRefused() {
        password = "guess";
        StringBuilder causes = new StringBuilder();
        Throwable refusal = assertThrows(Exception.class, this::publisher);
        for (Throwable cause = refusal; cause != null; cause = cause.getCause()) {
            causes.append(cause);
        }
        assertContains(causes.toString(), "response-code=40100");
    }
}
