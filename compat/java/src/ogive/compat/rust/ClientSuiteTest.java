package ogive.compat.rust;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import ogive.compat.harness.Child;
import ogive.compat.support.Scenario;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIfSystemProperty;

/** Runs the Rust client's own tests against Apache RocketMQ, as {@code cargo test} does against Ogive. */
@EnabledIfSystemProperty(named = "compat.server", matches = "apache")
class ClientSuiteTest extends Scenario {
    @Test
    void allThatStopNoServerPass() throws Exception {
        Child tests = closeLater(new Child(Child.newFolder("rust-tests"), List.of("env",
            "OGIVE_TEST_NAMESRV=" + server.nameServerAddress(), System.getProperty("compat.rustTests"),
            "client::", "--skip", "client::failure", "--test-threads", "8"), ""));
        assertEquals(0, tests.awaitExit(), tests.stdout());
        assertContains(tests.stdout(), "a_message_arrives_whole_and_creates_its_topic ... ok");
    }
}
