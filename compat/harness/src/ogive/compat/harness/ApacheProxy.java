package ogive.compat.harness;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;

/** Apache's proxy, in cluster mode: its local mode serves no lite topics and creates no groups. */
final class ApacheProxy {
    /** Lets leases and long polls be short, and makes it notice changes quickly. */
    private static final String SETTINGS = """
        {
          "rocketMQClusterName": "DefaultCluster", "grpcServerPort": %d, "remotingListenPort": %d,
          "useEndpointPortFromRequest": true, "minInvisibleTimeMillsForRecv": 1,
          "grpcClientConsumerMinLongPollingTimeoutMillis": 1000, "topicRouteServiceCacheRefreshSeconds": 1,
          "transactionHeartbeatPeriodSecond": 1, "remotingAccessAddr": "127.0.0.1"
        }
        """;

    private ApacheProxy() {
    }

    /** Serves gRPC on the port, and Remoting on the one after it. */
    static Child start(Path parent, String nameServerAddress, int port) throws IOException {
        Path folder = Files.createDirectory(parent.resolve("proxy"));
        Path file = Files.writeString(folder.resolve("proxy.json"), SETTINGS.formatted(port, port + 1));
        return new Child(folder, Child.java(folder, Implementation.APACHE_CLASS_PATH,
            "org.apache.rocketmq.proxy.ProxyStartup", "-pm", "cluster", "-n", nameServerAddress, "-pc", "" + file),
            "startup successfully");
    }
}
