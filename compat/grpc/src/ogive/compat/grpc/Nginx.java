package ogive.compat.grpc;

import java.io.IOException;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import ogive.compat.harness.Child;

/** nginx with {@code grpc_pass}, which makes a new connection to its upstream for each call. */
final class Nginx implements AutoCloseable {
    private static final String CONFIGURATION = """
        daemon off;
        master_process off;
        user root;
        pid nginx.pid;
        error_log /dev/stdout notice;
        events {}
        http {
            log_format calls '$uri $status $http_x_mq_client_id $http_x_mq_client_version $request_time';
            access_log access.log calls;
            client_body_temp_path temp;
            fastcgi_temp_path temp;
            proxy_temp_path temp;
            scgi_temp_path temp;
            uwsgi_temp_path temp;
            server {
                listen %s http2;
                location / {
                    grpc_pass grpc://%s;
                }
            }
        }
        """;
    /** It logs this once it listens. */
    private static final String READY = "RLIMIT_NOFILE";

    private final String address;
    private final Child process;

    Nginx(String upstream) throws IOException {
        try (ServerSocket free = new ServerSocket(0)) {
            address = "127.0.0.3:" + free.getLocalPort();
        }
        Path folder = Child.newFolder("nginx");
        Files.writeString(folder.resolve("nginx.conf"), CONFIGURATION.formatted(address, upstream));
        process = new Child(folder, List.of("nginx", "-p", folder + "/", "-c", "nginx.conf", "-e", "stderr"), READY);
    }

    String address() {
        return address;
    }

    @Override
    public void close() {
        process.close();
    }
}
