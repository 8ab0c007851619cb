// Counts in an inherited field, a static field and an array, on one thread, for 0.3 s of CPU time.
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.atomic.AtomicLongArray;

public class Count {
    static class Base { volatile long inherited; }
    static class Derived extends Base { long secret = Long.parseLong("4847464544434241", 16); }

    static volatile long total;
    static final long KEY = Long.parseLong("4847464544434241", 16); // The JIT compiler writes it into the code.
    static void count(Derived object, AtomicLongArray array) {
        for (int i = 0; i < 1000; i++) {
            object.inherited++;
            total += KEY;
            array.incrementAndGet(5);
        }
    }

    public static void main(String[] arguments) throws Exception {
        Derived object = new Derived();
        AtomicLongArray array = new AtomicLongArray(8);
        java.lang.management.ThreadMXBean threads = java.lang.management.ManagementFactory.getThreadMXBean();
        long end = threads.getCurrentThreadCpuTime() + 300_000_000;
        while (threads.getCurrentThreadCpuTime() < end) count(object, array);

        // A recorder on a busy machine can be far behind. It has caught up once its file has the name of a later thread.
        new Thread("counted-enough").start();
        while (!Files.readString(Path.of("perf.data"), StandardCharsets.ISO_8859_1).contains("counted-enough")) {
            Thread.sleep(100);
        }
    }
}
