import java.io.RandomAccessFile;
import java.nio.MappedByteBuffer;
import java.nio.channels.FileChannel;

/** Keeps one thread busy for each processor that the JVM counts, and marks the ledger that ledger.py describes. */
public class Spinner {
    static final long SLOT_NS = 200_000;
    static final int SLOTS = 1 << 22;

    public static void main(String[] args) throws Exception {
        FileChannel file = new RandomAccessFile(System.getenv("ZOO_LEDGER"), "rw").getChannel();
        MappedByteBuffer ledger = file.map(FileChannel.MapMode.READ_WRITE, 0, 3L * SLOTS);
        for (int i = 0; i < Runtime.getRuntime().availableProcessors(); i++) {
            new Thread(() -> {
                for (long turn = 1; ; turn++) {
                    int slot = (int) (System.nanoTime() / SLOT_NS % SLOTS);
                    ledger.put(slot, (byte) 1);
                    if (turn % 20_000 == 0) {
                        ledger.put(2 * SLOTS + slot, (byte) (ledger.get(2 * SLOTS + slot) + 1));
                    }
                }
            }, "pool-1-thread-" + i).start();
        }
    }
}
