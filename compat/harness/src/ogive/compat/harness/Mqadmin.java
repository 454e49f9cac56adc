package ogive.compat.harness;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Path;

/**
 * Apache's mqadmin, in one JVM that runs its commands in turn. A new JVM for each would spend seconds on loading
 * classes, and on a busy machine use up the 5 s that mqadmin allows its first request.
 */
public final class Mqadmin {
    private static final String DONE = "\0done\n";
    private static Child jvm;
    private static Path toolsFile;

    private Mqadmin() {
    }

    /** Runs a command, whose arguments are split at spaces, with this text in tools.yml. Returns what it printed. */
    public static synchronized String run(String nameServer, String tools, String command) throws IOException {
        if (jvm == null || !jvm.isAlive()) {
            Path home = Child.newFolder("mqadmin");
            toolsFile = Files.createDirectory(home.resolve("conf")).resolve("tools.yml");
            String harness = Mqadmin.class.getProtectionDomain().getCodeSource().getLocation().getPath();
            String classPath = Implementation.APACHE_CLASS_PATH + File.pathSeparator + harness;
            jvm = new Child(home, Child.javaClient(home, classPath, Mqadmin.class.getName()), "");
            // Loads the classes. It changes nothing, so it may time out.
            run(nameServer, tools, "clusterList");
        }
        if (tools.isEmpty()) {
            Files.deleteIfExists(toolsFile);
        } else {
            Files.writeString(toolsFile, tools);
        }
        int before = jvm.stdout().length();
        jvm.type(nameServer + " " + command);
        Await.eventually(() -> assertTrue(!jvm.isAlive() || jvm.stdout().indexOf(DONE, before) >= 0, command));
        return jvm.stdout().substring(before).replace(DONE, "");
    }

    /** Each line of the input is a name server's address and a command. */
    public static void main(String[] none) throws IOException, ReflectiveOperationException {
        System.setErr(System.out);
        Method main = Class.forName("org.apache.rocketmq.tools.command.MQAdminStartup")
            .getMethod("main", String[].class);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] parts = line.split(" ", 2);
            System.setProperty("rocketmq.namesrv.addr", parts[0]);
            main.invoke(null, (Object) parts[1].split(" "));
            System.out.print(DONE);
            System.out.flush();
        }
        System.exit(0);
    }
}
