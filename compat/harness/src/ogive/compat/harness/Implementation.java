package ogive.compat.harness;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/** Whose name server or broker a process is. Both read the same properties file. */
public enum Implementation {
    OGIVE, RELEASED_OGIVE, APACHE, APACHE_4;

    public static final Implementation UNDER_TEST =
        valueOf(System.getProperty("compat.server").toUpperCase(Locale.ROOT));

    public static final String OGIVE_BINARY = System.getProperty("compat.ogive");
    static final String APACHE_CLASS_PATH = System.getProperty("compat.apache");

    public Child startNameServer(Path folder, Map<String, String> settings) throws IOException {
        return start(folder, "namesrv", settings);
    }

    public Child startBroker(Path folder, Map<String, String> settings) throws IOException {
        return start(folder, "broker", settings);
    }

    private Child start(Path parent, String role, Map<String, String> settings) throws IOException {
        Path folder = Files.createDirectory(parent.resolve(role));
        if (this == APACHE_4) {
            Files.writeString(Files.createDirectory(folder.resolve("conf")).resolve("logback_broker.xml"),
                "<configuration/>");
        }
        return new Child(folder, command(folder, role, settings), this == OGIVE ? "ready" : "success");
    }

    /** Writes the settings to a file in the folder, and returns the command for a "namesrv", "broker" or "plain". */
    List<String> command(Path folder, String role, Map<String, String> settings) throws IOException {
        List<String> lines = settings.entrySet().stream().map(Object::toString).sorted().toList();
        String file = Files.write(folder.resolve(role + ".conf"), lines).toString();
        String mainClass = role.equals("broker") ? "broker.BrokerStartup" : "namesrv.NamesrvStartup";
        return switch (this) {
            case OGIVE -> role.equals("plain") ? List.of(OGIVE_BINARY, "-c", file)
                : List.of(OGIVE_BINARY, role, "-c", file);
            case RELEASED_OGIVE -> List.of(System.getProperty("compat.released"), role, "-c", file);
            case APACHE -> Child.java(folder, APACHE_CLASS_PATH, "org.apache.rocketmq." + mainClass, "-c", file);
            case APACHE_4 -> Child.java(folder,
                Files.readString(Path.of(System.getProperty("compat.root"), "compat/apache4/target/classpath")),
                "org.apache.rocketmq." + mainClass, "-c", file);
        };
    }
}
