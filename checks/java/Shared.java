// True sharing of one AtomicLong, which wants a LongAdder.
// With an argument, each thread has its own.
import java.util.concurrent.atomic.AtomicLong;

public class Shared {
    static class Padded extends AtomicLong { long a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p; }

    static void count(AtomicLong total) {
        for (int i = 0; i < 20_000; i++)
            total.incrementAndGet(); // access
    }

    public static void main(String[] arguments) throws Exception {
        AtomicLong first = new Padded(), second = arguments.length > 0 ? new Padded() : first;
        Pair.run(() -> count(first), () -> count(second));
    }
}
