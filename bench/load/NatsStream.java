import static java.nio.charset.StandardCharsets.US_ASCII;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.Socket;
import java.nio.ByteBuffer;

/** A JetStream stream in files, with 16 subjects. Every message is acknowledged. */
final class NatsStream implements PeerLoad.Topic {
    private static final String CONNECT = "CONNECT {\"verbose\":false}\r\n";

    private final String name;

    NatsStream(String name) throws IOException {
        this.name = name;
        call("CREATE", "{\"name\":\"%s\",\"subjects\":[\"%1$s.*\"],\"storage\":\"file\"}".formatted(name));
    }

    @Override
    public int port() {
        return 4222;
    }

    @Override
    public byte[] greeting(int connection) {
        return (CONNECT + "SUB acks." + connection + " 1\r\n").getBytes(US_ASCII);
    }

    @Override
    public byte[] request(int connection, int queue, byte[] body, int batch) {
        byte[] head = "PUB %s.%d acks.%d %d\r\n".formatted(name, queue, connection, body.length).getBytes(US_ASCII);
        return ByteBuffer.allocate(head.length + body.length + 2).put(head).put(body).put(new byte[] {'\r', '\n'})
            .array();
    }

    /** An acknowledgement is a line that starts with MSG, and one of JSON that starts with "stream" or "error". */
    @Override
    public int replies(ByteBuffer in, ByteBuffer out, Meter meter) {
        int count = 0;
        for (int at = in.position(); at < in.limit(); at++) {
            if (in.get(at) != '\n') {
                continue;
            }
            int line = in.position();
            if (in.get(line) == '-' || in.get(line) == '{' && in.get(line + 2) != 's') {
                meter.refused(US_ASCII.decode(in.slice(line, at - line)));
            } else if (in.get(line) == 'P') {
                out.put("PONG\r\n".getBytes(US_ASCII));
            }
            count += in.get(line) == '{' ? 1 : 0;
            in.position(at + 1);
        }
        return count;
    }

    @Override
    public long remove() throws IOException {
        long stored = Long.parseLong(call("INFO", "").replaceAll(".*\"messages\":(\\d+).*", "$1"));
        call("DELETE", "");
        return stored;
    }

    private String call(String verb, String body) throws IOException {
        try (Socket socket = new Socket("127.0.0.1", port())) {
            socket.setSoTimeout(30_000);
            socket.getOutputStream().write("%sSUB reply 1\r\nPUB $JS.API.STREAM.%s.%s reply %d\r\n%s\r\n"
                .formatted(CONNECT, verb, name, body.length(), body).getBytes(US_ASCII));
            String reply = new BufferedReader(new InputStreamReader(socket.getInputStream(), US_ASCII)).lines()
                .filter(line -> line.startsWith("{")).findFirst().orElseThrow();
            if (reply.contains("\"error\"")) {
                throw new IOException(reply);
            }
            return reply;
        }
    }
}
