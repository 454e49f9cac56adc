package ogive.compat.mqadmin;

import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.lang.reflect.Method;
import java.util.List;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.harness.Server;
import org.junit.jupiter.api.Test;

@OgiveOnly("it prints every user's password, and needs its providers named")
class UserCommandTest extends MqadminScenario {
    @Override
    protected void deploy(Method test) throws Exception {
        server = closeLater(Server.start(topic, "127.0.0.1", "authenticationEnabled=true", "authorizationEnabled=true",
            "initAuthenticationUser={\"username\":\"admin\",\"password\":\"secret-1\"}"));
        server.signIn("admin", "secret-1");
    }

    private String run(String command) throws Exception {
        return server.mqadmin("%s -c DefaultCluster", command);
    }

    @Test
    void users() throws Exception {
        run("createUser -u al -p secret-2");
        run("updateUser -u al -s disable");
        String printed = run("listUser");
        for (String row : List.of("admin .* Super +enable *", "al .* Normal +disable *")) {
            assertTrue(printed.lines().anyMatch(line -> line.matches(row)), printed);
        }
        assertFalse(printed.contains("secret"), printed);
        run("deleteUser -u al");
        assertFalse(run("getUser -u al").contains("Normal"));
    }

    @Test
    void acls() throws Exception {
        run("createUser -u al -p secret-2");
        run("createAcl -s User:al -r Topic:a*,Topic:b -a Create,Get -d Allow -i 127.0.0.0/8");
        run("updateAcl -s User:al -r Topic:b -a All -d Deny");
        String printed = run("listAcl");
        assertRow(printed, "User:al", "Custom", "Topic:a*", "[Create,", "Get]", "[127.0.0.0/8]", "Allow");
        assertRow(printed, "User:al", "Custom", "Topic:b", "[All]", "[]", "Deny");
        run("deleteAcl -s User:al -r Topic:b");
        assertFalse(run("getAcl -s User:al").contains("Topic:b"));

        server.signIn("al", "secret-2");
        assertContains(run("updateTopic -t audit"), "success");
        assertContains(server.mqadminMayFail("updateTopic -t b -c DefaultCluster"), "lacks the permission Create");
    }
}
