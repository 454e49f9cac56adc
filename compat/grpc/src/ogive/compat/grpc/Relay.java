package ogive.compat.grpc;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.URI;
import java.util.Queue;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.FutureTask;

/** A port mapping on loopback, like Docker's. Closing it cuts its connections. */
final class Relay implements AutoCloseable {
    private final ServerSocket listener = new ServerSocket(0, 50, InetAddress.getByName("127.0.0.2"));
    private final Queue<Socket> sockets = new ConcurrentLinkedQueue<>();

    Relay(String target) throws IOException {
        URI server = URI.create("tcp://" + target);
        untilClosed(() -> {
            while (true) {
                Socket near = listener.accept();
                Socket far = new Socket(server.getHost(), server.getPort());
                copy(near, far);
                copy(far, near);
            }
        });
    }

    String address() {
        return listener.getInetAddress().getHostAddress() + ":" + listener.getLocalPort();
    }

    private void copy(Socket from, Socket to) throws IOException {
        sockets.add(from);
        to.setTcpNoDelay(true);
        untilClosed(() -> {
            try (to) {
                return from.getInputStream().transferTo(to.getOutputStream());
            }
        });
    }

    /** The task keeps the exception with which a closed socket ends it. */
    private static void untilClosed(Callable<?> work) {
        new Thread(new FutureTask<>(work)).start();
    }

    @Override
    public void close() throws IOException {
        listener.close();
        for (Socket socket : sockets) {
            socket.close();
        }
    }
}
