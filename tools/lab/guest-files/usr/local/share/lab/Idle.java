/** Prints the heap cap that the JVM chose, then waits. */
public class Idle {
    public static void main(String[] arguments) throws InterruptedException {
        System.out.println(Runtime.getRuntime().maxMemory());
        Thread.sleep(Long.MAX_VALUE);
    }
}
