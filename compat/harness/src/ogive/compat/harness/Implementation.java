package ogive.compat.harness;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/** Whose name server or broker a process is. Both read the same properties file. */
public enum Implementation {
    OGIVE, APACHE;

    public static final Implementation UNDER_TEST =
        valueOf(System.getProperty("compat.server").toUpperCase(Locale.ROOT));

    static final String OGIVE_BINARY = System.getProperty("compat.ogive");
    static final String APACHE_CLASS_PATH = System.getProperty("compat.apache");

    public Child startNameServer(Path folder, Map<String, String> settings) throws IOException {
        return start(folder, settings, "namesrv", "org.apache.rocketmq.namesrv.NamesrvStartup");
    }

    public Child startBroker(Path folder, Map<String, String> settings) throws IOException {
        return start(folder, settings, "broker", "org.apache.rocketmq.broker.BrokerStartup");
    }

    private Child start(Path parent, Map<String, String> settings, String role, String mainClass) throws IOException {
        Path folder = Files.createDirectory(parent.resolve(role));
        List<String> lines = settings.entrySet().stream().map(Object::toString).sorted().toList();
        String file = Files.write(folder.resolve(role + ".conf"), lines).toString();
        return switch (this) {
            case OGIVE -> new Child(folder, List.of(OGIVE_BINARY, role, "-c", file), "ready");
            case APACHE -> new Child(folder, Child.java(folder, APACHE_CLASS_PATH, mainClass, "-c", file), "success");
        };
    }
}
