import static java.nio.charset.StandardCharsets.US_ASCII;

import java.io.DataInputStream;
import java.io.IOException;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.zip.CRC32C;

/** A Kafka topic of 16 partitions. A request is one uncompressed record batch, without idempotence, under acks=1. */
final class KafkaTopic implements PeerLoad.Topic {
    private static final int PRODUCE = 0;
    private static final int LIST_OFFSETS = 2;
    private static final int CREATE_TOPICS = 19;
    private static final int DELETE_TOPICS = 20;
    /** One that all four requests have, from before the encoding with tagged fields. */
    private static final short VERSION = 3;
    private static final int TIMEOUT_MILLIS = 30_000;

    private final byte[] name;

    KafkaTopic(String name) throws IOException, InterruptedException {
        this.name = name.getBytes(US_ASCII);
        // One replica, no assignment, no settings, and not just a validation.
        call(oneTopic(begin(CREATE_TOPICS, 0)).putInt(PeerLoad.QUEUES).putShort((short) 1).putInt(0).putInt(0)
            .putInt(TIMEOUT_MILLIS).put((byte) 0));
        for (int tries = 0; stored() < 0; tries++) {
            if (tries == 300) {
                throw new IOException("the partitions of " + name + " have no leader");
            }
            Thread.sleep(100);
        }
    }

    @Override
    public int port() {
        return 9092;
    }

    @Override
    public byte[] greeting(int connection) {
        return new byte[0];
    }

    @Override
    public byte[] request(int connection, int queue, byte[] body, int batch) {
        // The part that the checksum covers: attributes, last offset, two times, no producer id, epoch or sequence.
        long now = System.currentTimeMillis();
        ByteBuffer records = ByteBuffer.allocate(64 + batch * (body.length + 32)).putShort((short) 0).putInt(batch - 1)
            .putLong(now).putLong(now).putLong(-1).putShort((short) -1).putInt(-1).putInt(batch);
        for (int i = 0; i < batch; i++) {
            // Attributes, time, offset, no key, the value, no headers.
            ByteBuffer record = varints(ByteBuffer.allocate(body.length + 32), 0, 0, i, -1, body.length).put(body);
            varints(record, 0).flip();
            varints(records, record.limit()).put(record);
        }
        CRC32C checksum = new CRC32C();
        checksum.update(records.array(), 0, records.position());
        int length = records.flip().limit() + 9;
        ByteBuffer request = begin(PRODUCE, length).putShort((short) -1).putShort((short) 1).putInt(TIMEOUT_MILLIS);
        return finish(oneTopic(request).putInt(1).putInt(queue).putInt(length + 12)
            .putLong(0).putInt(length).putInt(-1).put((byte) 2).putInt((int) checksum.getValue()).put(records));
    }

    @Override
    public int replies(ByteBuffer in, ByteBuffer out, Meter meter) {
        int count = 0;
        for (; in.remaining() >= 4 && in.remaining() >= 4 + in.getInt(in.position()); count++) {
            short error = in.getShort(in.position() + 22 + name.length);
            if (error != 0) {
                meter.refused("error " + error);
            }
            in.position(in.position() + 4 + in.getInt(in.position()));
        }
        return count;
    }

    @Override
    public long remove() throws IOException {
        long stored = stored();
        call(oneTopic(begin(DELETE_TOPICS, 0)).putInt(TIMEOUT_MILLIS));
        return stored;
    }

    /** The sum of the partitions' ends, or -1 while one is not served. */
    private long stored() throws IOException {
        ByteBuffer request = oneTopic(begin(LIST_OFFSETS, 0).putInt(-1).put((byte) 0)).putInt(PeerLoad.QUEUES);
        for (int queue = 0; queue < PeerLoad.QUEUES; queue++) {
            request.putInt(queue).putLong(-1);
        }
        ByteBuffer reply = call(request);
        long sum = 0;
        // Each partition is its number, an error, a time and an offset.
        for (int at = 18 + name.length; at < reply.limit(); at += 22) {
            if (reply.getShort(at + 4) != 0) {
                return -1;
            }
            sum += reply.getLong(at + 14);
        }
        return sum;
    }

    private ByteBuffer call(ByteBuffer request) throws IOException {
        try (Socket socket = new Socket("127.0.0.1", port())) {
            socket.getOutputStream().write(finish(request));
            DataInputStream reply = new DataInputStream(socket.getInputStream());
            return ByteBuffer.wrap(reply.readNBytes(reply.readInt()));
        }
    }

    /** Room for the length, then the header, with no correlation id and no client id. */
    private static ByteBuffer begin(int api, int room) {
        return ByteBuffer.allocate(1024 + room).putInt(0).putShort((short) api).putShort(VERSION).putInt(0)
            .putShort((short) 0);
    }

    private static byte[] finish(ByteBuffer request) {
        return Arrays.copyOf(request.putInt(0, request.position() - 4).array(), request.position());
    }

    private ByteBuffer oneTopic(ByteBuffer request) {
        return request.putInt(1).putShort((short) name.length).put(name);
    }

    private static ByteBuffer varints(ByteBuffer out, int... values) {
        for (int value : values) {
            int zigzag = value << 1 ^ value >> 31;
            for (; zigzag >= 0x80; zigzag >>>= 7) {
                out.put((byte) (zigzag | 0x80));
            }
            out.put((byte) zigzag);
        }
        return out;
    }
}
