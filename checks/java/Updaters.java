// False sharing between two fields that are updated through field updaters.
// With an argument, each thread has its own object.
import java.util.concurrent.atomic.AtomicIntegerFieldUpdater;

public class Updaters {
    static class Stats { int id; volatile int hits, misses; long a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p; }

    static final AtomicIntegerFieldUpdater<Stats> HITS = AtomicIntegerFieldUpdater.newUpdater(Stats.class, "hits");
    static final AtomicIntegerFieldUpdater<Stats> MISSES = AtomicIntegerFieldUpdater.newUpdater(Stats.class, "misses");

    static void hit(Stats stats) {
        for (int i = 0; i < 20_000; i++)
            HITS.incrementAndGet(stats); // access
    }

    static void miss(Stats stats) {
        for (int i = 0; i < 20_000; i++)
            MISSES.addAndGet(stats, 2); // access
    }

    public static void main(String[] arguments) throws Exception {
        Stats first = new Stats(), second = arguments.length > 0 ? new Stats() : first;
        Pair.run(() -> hit(first), () -> miss(second));
    }
}
