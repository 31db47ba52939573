import java.util.ArrayDeque;

/** Allocates 2.5 MB a second. What it keeps alive swells for a minute and is then dropped, like a batch of work. */
public class Garbage {
    static volatile byte[] scratch;

    public static void main(String[] arguments) throws InterruptedException {
        var batch = new ArrayDeque<byte[]>();
        while (true) {
            for (int step = 0; step < 600; step++) {
                batch.add(new byte[120_000]);
                scratch = new byte[130_000];
                Thread.sleep(100);
            }
            batch.clear();
        }
    }
}
