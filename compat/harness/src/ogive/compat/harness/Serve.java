package ogive.compat.harness;

/**
 * Runs a command, for tests in other languages, with a server at {@code NAMESRV_ADDR} and {@code BROKER_ADDR}, and
 * under {@code -Dcompat.grpc=true} at {@code GRPC_ADDR}. {@code SERVER} is "ogive" or "apache".
 */
public final class Serve {
    private Serve() {
    }

    public static void main(String[] command) throws Exception {
        ProcessBuilder builder = new ProcessBuilder(command).inheritIO();
        builder.environment().put("NAMESRV_ADDR", Server.shared().nameServerAddress());
        builder.environment().put("BROKER_ADDR", Server.shared().brokerAddress());
        if (Boolean.getBoolean("compat.grpc")) {
            builder.environment().put("GRPC_ADDR", Server.shared().grpcAddress());
        }
        builder.environment().put("SERVER", System.getProperty("compat.server"));
        builder.environment().put("HOME", System.getProperty("user.home"));
        System.exit(builder.start().waitFor());
    }
}
