// False sharing between AtomicLongs that were allocated one after the other.
// With an argument, each thread uses one of its own, far from the other's.
import java.util.concurrent.atomic.AtomicLong;

public class Atomics {
    static void count(AtomicLong[] counters, int first, int step) {
        for (int i = 0; i < 20_000; i++)
            counters[first + (i & 1) * step].incrementAndGet(); // access
    }

    public static void main(String[] arguments) throws Exception {
        AtomicLong[] counters = new AtomicLong[32];
        for (int i = 0; i < counters.length; i++) counters[i] = new AtomicLong();
        // Each thread uses two, so that some pair shares a line wherever the first one starts.
        Pair.run(() -> count(counters, 8, 2), () -> count(counters, arguments.length > 0 ? 25 : 9, 2));
    }
}
